package circuit_test

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/testkit"
)

func TestForcedClosedTakesNoSamples(t *testing.T) {
	b := circuit.New(circuit.WithFailureRate(0.5), circuit.WithCountWindow(4))
	b.ForceClosed()
	allow(t, b).Done(success)
	allow(t, b).Done(failure)
	testkit.Equal(t, "snapshot", b.Snapshot(), circuit.Snapshot{Forced: true})
}

func TestManualChangesAreAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rec testkit.Recorder
		b := circuit.New()
		p := rec.Around(b)
		b.ForceOpen()
		b.Trip(time.Second)
		b.ForceClosed()
		b.Reset()
		b.Trip(time.Second)
		b.Trip(time.Minute)
		testkit.Matches(t, b.ForceClosedFor(time.Second), nil)
		testkit.Matches(t, b.ForceOpenFor(time.Minute), nil)
		time.Sleep(time.Minute)
		testkit.Matches(t, resilience.Do(t.Context(), testkit.Succeed, p), nil)
		testkit.Equal(t, "events", rec.Lines(), []string{
			"WARN circuit.forced_open from=closed",
			"WARN circuit.forced_closed from=open",
			"INFO circuit.reset reason=manual from=closed",
			"WARN circuit.tripped retry_after=1s from=closed",
			"WARN circuit.forced_closed duration=1s from=open",
			"WARN circuit.forced_open duration=1m0s from=closed",
			"INFO circuit.reset reason=expired from=open",
		})
	})
}

func TestForceOpenForATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes []circuit.State
		b := circuit.New(circuit.WithOnStateChange(func(_, to circuit.State) { changes = append(changes, to) }))
		testkit.Matches(t, b.ForceOpenFor(time.Minute), nil)
		time.Sleep(48 * time.Second)
		testkit.Equal(t, "error", fmt.Sprint(resilience.Do(t.Context(), testkit.Succeed, b)), "circuit: forced open for another 12s")
		testkit.Equal(t, "snapshot", b.Snapshot(), circuit.Snapshot{State: circuit.Open, Forced: true, RetryAfter: 12 * time.Second})

		start := time.Now()
		testkit.Matches(t, b.Wait(t.Context()), nil)
		testkit.Equal(t, "waited", time.Since(start), 12*time.Second)
		testkit.Equal(t, "snapshot afterwards", b.Snapshot(), circuit.Snapshot{})
		testkit.Equal(t, "status", b.Status(), resilience.Status{})
		testkit.Equal(t, "changes from reading", changes, []circuit.State{circuit.Open})
		allow(t, b)
		testkit.Equal(t, "changes from a call", changes, []circuit.State{circuit.Open, circuit.Closed})
	})
}

func TestForceClosedForATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := circuit.New()
		testkit.Matches(t, b.ForceClosedFor(time.Minute), nil)
		fail(t, b, 20)
		time.Sleep(time.Minute)
		fail(t, b, 5)
		testkit.Equal(t, "state", b.State(), circuit.Open)
	})
}

func TestOnlyAForcedOpenCircuitHasARetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := circuit.New(circuit.WithAdaptive())
		testkit.Matches(t, b.ForceClosedFor(time.Minute), nil)
		testkit.Equal(t, "snapshot", b.Snapshot(), circuit.Snapshot{Forced: true})
		testkit.Equal(t, "state", fmt.Sprint(b.Describe().State), "[forced=true consecutive_failures=0 forced_for=1m0s]")
	})
}

func TestForcedForCountsDownATimedForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := circuit.New()
		testkit.Equal(t, "not forced", b.ForcedFor(), 0)
		for _, force := range []func(time.Duration) error{b.ForceOpenFor, b.ForceClosedFor} {
			testkit.Matches(t, force(time.Minute), nil)
			time.Sleep(20 * time.Second)
			testkit.Equal(t, "forced", b.ForcedFor(), 40*time.Second)
			time.Sleep(time.Minute)
			testkit.Equal(t, "afterwards", b.ForcedFor(), 0)
		}
		b.ForceOpen()
		testkit.Equal(t, "with no end", b.ForcedFor(), 0)
	})
}

func TestShadowFollowsReconfigure(t *testing.T) {
	b := circuit.New(circuit.WithShadow())
	testkit.Equal(t, "with the option", b.Shadow(), true)
	testkit.Matches(t, b.Reconfigure(), nil)
	testkit.Equal(t, "without it", b.Shadow(), false)
}

func TestBadControlsChangeNothing(t *testing.T) {
	b := circuit.New(circuit.WithFailureThreshold(1))
	for want, err := range map[string]error{
		"ForceOpenFor(0s): must be above 0":           b.ForceOpenFor(0),
		"ForceClosedFor(-1s): must be above 0":        b.ForceClosedFor(-time.Second),
		"WithResetTimeout(0s): must be above 0":       b.Reconfigure(circuit.WithFailureThreshold(9), circuit.WithResetTimeout(0)),
		"WithFailureThreshold(0): must be at least 1": circuit.New(circuit.WithFailureThreshold(0)).Reconfigure(),
	} {
		testkit.Equal(t, "error", fmt.Sprint(err), "circuit: "+want)
	}
	fail(t, b, 1)
	testkit.Equal(t, "state", b.State(), circuit.Open)
}

func TestReconfigureKeepsTheClockAndCallbacks(t *testing.T) {
	changes := 0
	b, fake := probing(t, circuit.WithOnStateChange(func(_, _ circuit.State) { changes++ }))
	testkit.Matches(t, b.Reconfigure(circuit.WithResetTimeout(time.Hour), circuit.WithClock(clock.System()),
		circuit.WithOnStateChange(func(_, _ circuit.State) { t.Error("a new callback ran") })), nil)
	fail(t, b, 1)
	fake.Advance(time.Minute)
	testkit.Equal(t, "wait", b.Snapshot().RetryAfter, 59*time.Minute)
	testkit.Equal(t, "changes", changes, 3)
}

func TestControlsAreSafeUnderLoad(t *testing.T) {
	state := circuit.Closed
	b := circuit.New(circuit.WithOnStateChange(func(from, to circuit.State) {
		testkit.Equal(t, "from", from, state)
		state = to
	}))
	quick := circuit.WithResetTimeout(time.Microsecond)
	var wg sync.WaitGroup
	for _, act := range []func(){
		func() { _ = resilience.Do(t.Context(), testkit.Fail, b) },
		func() { _ = resilience.Do(t.Context(), testkit.Succeed, b) },
		func() { _ = read(t.Context(), 0, errBoom, b); _ = read(t.Context(), 0, nil, b) },
		func() { _ = b.Reconfigure(quick, circuit.WithAdaptive()) },
		func() { _ = b.Reconfigure(quick, circuit.WithFailureRate(0.5), circuit.WithSlowCalls(time.Hour, 1)) },
		func() { _ = b.ForceOpenFor(time.Microsecond); b.Trip(0) },
		func() { _ = b.Wait(t.Context()); b.Describe(); b.Status() },
	} {
		wg.Go(func() {
			for range 500 {
				act()
			}
		})
	}
	wg.Wait()
	b.Reset()
	testkit.Equal(t, "the last change", state, circuit.Closed)
}
