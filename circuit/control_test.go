package circuit_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
)

func TestStateIsHalfOpenWithNoTrafficAndReadingChangesNothing(t *testing.T) {
	changes := 0
	b, _ := probing(t, circuit.WithOnStateChange(func(_, _ circuit.State) { changes++ }))
	testkit.Equal(t, "state", b.State(), circuit.HalfOpen)
	testkit.Equal(t, "changes", changes, 1)
}

func TestProbeThatSucceedsEndsTheFailuresInARow(t *testing.T) {
	b, _ := probing(t, circuit.WithSuccessThreshold(3))
	before := b.Snapshot().ConsecutiveFailures
	for _, step := range []struct {
		outcome resilience.Outcome
		want    int
	}{{resilience.Ignored, before}, {resilience.Success, 0}} {
		probe := allow(t, b)
		probe.Done(resilience.Verdict{Outcome: step.outcome})
		testkit.Equal(t, "state", b.State(), circuit.HalfOpen)
		testkit.Equal(t, "failures after "+step.outcome.String(), b.Snapshot().ConsecutiveFailures, step.want)
	}
}

func TestStatusAndGauges(t *testing.T) {
	b, _ := probing(t)
	check := func(state string, want resilience.Status) {
		t.Helper()
		testkit.Equal(t, "status", b.Status(), want)
		got := map[string]int64{}
		for _, g := range b.Gauges() {
			got[fmt.Sprint(g.Name, g.Attrs)] = g.Value
		}
		gauges := map[string]int64{"circuit.state[state=closed]": 0, "circuit.state[state=open]": 0, "circuit.state[state=half_open]": 0}
		gauges["circuit.state[state="+state+"]"] = 1
		testkit.Equal(t, "gauges", got, gauges)
	}
	check("half_open", resilience.Status{Degraded: true})
	probe := allow(t, b)
	check("half_open", resilience.Status{Busy: true, Degraded: true})
	probe.Done(failure)
	check("open", resilience.Status{Busy: true, Degraded: true})
	b.ForceClosed()
	check("closed", resilience.Status{Busy: true})
	b.Reset()
	check("closed", resilience.Status{})
	testkit.Equal(t, "an undefined state", circuit.State(3).String(), "State(3)")
}

func TestWaitLastsUntilACallWouldBeAdmitted(t *testing.T) {
	trip := func(b *circuit.Breaker) { _ = resilience.Do(context.Background(), testkit.Fail, b) }
	probeFor := func(d time.Duration, v resilience.Verdict) func(*circuit.Breaker) {
		return func(b *circuit.Breaker) {
			trip(b)
			time.Sleep(30 * time.Second)
			p, _ := b.Allow()
			time.AfterFunc(d, func() { p.Done(v) })
		}
	}
	for _, tc := range []struct {
		name    string
		prepare func(*circuit.Breaker)
		waits   time.Duration
		want    error
	}{
		{"closed", func(*circuit.Breaker) {}, 0, nil},
		{"open", trip, 30 * time.Second, nil},
		{"reset", func(b *circuit.Breaker) { b.ForceOpen(); time.AfterFunc(time.Minute, b.Reset) }, time.Minute, nil},
		{"forced open meanwhile", func(b *circuit.Breaker) { trip(b); time.AfterFunc(time.Second, b.ForceOpen) }, time.Hour, context.DeadlineExceeded},
		{"the probe succeeds", probeFor(time.Second, success), time.Second, nil},
		{"the probe fails", probeFor(time.Second, failure), 31 * time.Second, nil},
		{"the probe is cancelled", probeFor(time.Second, resilience.Verdict{Outcome: resilience.Inconclusive}), time.Second, nil},
		{"the probe hangs", probeFor(time.Hour, success), 30 * time.Second, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := circuit.New(circuit.WithFailureThreshold(1))
				tc.prepare(b)
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				start := time.Now()
				testkit.Matches(t, b.Wait(ctx), tc.want)
				testkit.Equal(t, "waited", time.Since(start), tc.waits)
			})
		})
	}
}

func TestWaitFollowsTheBreakersClock(t *testing.T) {
	b, fake := probing(t)
	allow(t, b).Done(failure)
	done := make(chan error)
	go func() { done <- b.Wait(t.Context()) }()
	testkit.Matches(t, fake.WaitForSleepers(t.Context(), 1), nil)
	fake.Advance(30 * time.Second)
	testkit.Matches(t, <-done, nil)
}
