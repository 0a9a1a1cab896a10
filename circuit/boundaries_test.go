package circuit_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/testkit"
)

func TestRetryAfterCountsDownOnTheSystemClock(t *testing.T) {
	for _, waited := range []time.Duration{0, 10 * time.Second, 30*time.Second - 1} {
		synctest.Test(t, func(t *testing.T) {
			b := circuit.New(circuit.WithFailureThreshold(1))
			time.Sleep(time.Hour)
			allow(t, b).Done(failure)
			time.Sleep(waited)
			open, ok := errors.AsType[*circuit.OpenError](resilience.Do(t.Context(), testkit.Succeed, b))
			if !ok {
				t.Fatalf("not rejected after %v", waited)
			}
			wait, _ := open.RetryAfter()
			testkit.Equal(t, "wait", wait, 30*time.Second-waited)
		})
	}
}

func TestOneSignOfTroubleIsEnoughToBeDegraded(t *testing.T) {
	for outcome, want := range map[resilience.Outcome]resilience.Status{
		resilience.Failure: {Degraded: true},             // still closed
		resilience.TripNow: {Degraded: true, Busy: true}, // open, with no failure counted
	} {
		b := circuit.New()
		allow(t, b).Done(resilience.Verdict{Outcome: outcome})
		testkit.Equal(t, "status after "+outcome.String(), b.Status(), want)
	}
}

func TestForcedClosedTakesNoSamples(t *testing.T) {
	b := circuit.New(circuit.WithFailureRate(0.5), circuit.WithCountWindow(4))
	b.ForceClosed()
	allow(t, b).Done(success)
	allow(t, b).Done(failure)
	testkit.Equal(t, "snapshot", b.Snapshot(), circuit.Snapshot{Forced: true})
}

func TestCountWindowDropsItsOldestSample(t *testing.T) {
	b := circuit.New(circuit.WithFailureRate(1), circuit.WithCountWindow(3))
	var calls, failures []int
	for _, v := range []resilience.Verdict{failure, failure, success, success, success, failure, success, success, success} {
		allow(t, b).Done(v)
		s := b.Snapshot()
		calls, failures = append(calls, s.Calls), append(failures, s.Failures)
	}
	testkit.Equal(t, "calls", calls, []int{1, 2, 3, 3, 3, 3, 3, 3, 3})
	testkit.Equal(t, "failures", failures, []int{1, 2, 2, 1, 0, 1, 1, 1, 0})
}

// Bringing the machine up to date under the lock takes a reading of its own.
func TestClosedBreakerReadsTheClockOnlyToFindABucket(t *testing.T) {
	type opts = []circuit.Option
	rate := circuit.WithFailureRate(0.5)
	for _, tc := range []struct {
		name    string
		opts    opts
		verdict resilience.Verdict
		want    int
	}{
		{"a success", nil, success, 0},
		{"a success in a count window", opts{rate, circuit.WithCountWindow(20)}, success, 0},
		{"a success in a time window", opts{rate}, success, 1},
		{"an inconclusive call", opts{rate}, resilience.Verdict{Outcome: resilience.Inconclusive}, 0},
	} {
		c := &testkit.CountingClock{Clock: clock.NewFake(time.Unix(0, 0))}
		b := circuit.New(append(tc.opts, circuit.WithClock(c))...)
		c.Readings = 0
		allow(t, b).Done(tc.verdict)
		testkit.Equal(t, "readings for "+tc.name, c.Readings, tc.want)
	}
}
