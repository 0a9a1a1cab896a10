package sim_test

import (
	"context"
	"errors"
	"math"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/resilience/resilience/bench/sim"
)

const ms = time.Millisecond

func unguarded() sim.Guard { return sim.Policies() }

func near(t *testing.T, what string, got, want, within float64) {
	t.Helper()
	if !(math.Abs(got-want) <= within) {
		t.Errorf("%s = %v, want %v ± %v", what, got, want, within)
	}
}

func outage() sim.Scenario {
	return sim.Scenario{
		Rate: 200, Length: 10 * time.Second, Healthy: sim.Answers(10 * ms),
		Fault: sim.Fault{From: 2 * time.Second, Until: 4 * time.Second, Behavior: sim.Fails(30 * ms)},
	}
}

func TestUnguardedCallersSeeTheScenario(t *testing.T) {
	r := sim.Run(t, outage(), unguarded)
	near(t, "calls", float64(r.Calls), 2000, 150)
	near(t, "success", r.Success(), 0.8, 0.03)
	near(t, "success in the fault", r.InFault.Success(), 0, 0)
	near(t, "load", r.Load(), 1, 0)
	near(t, "goodput", r.Goodput, float64(r.Served)/10, 1)
	if r.P99 != 30*ms || r.Recovery != 0 {
		t.Errorf("p99 = %v, recovery = %v; want 30ms and 0", r.P99, r.Recovery)
	}
	for i, c := range r.Timeline {
		at := time.Duration(i) * sim.Step
		if down := at >= 2*time.Second && at < 4*time.Second; down != (c.Served == 0) {
			t.Errorf("at %v: %+v", at, c)
		}
	}
}

func TestArrivalsArePoissonAndFollowTheSeed(t *testing.T) {
	s := sim.Scenario{Rate: 20, Length: 200 * time.Second, Healthy: sim.Answers(ms)}
	r := sim.Run(t, s, unguarded)
	mean, variance := s.Rate*sim.Step.Seconds(), 0.0
	for _, c := range r.Timeline {
		variance += math.Pow(float64(c.Calls)-mean, 2) / float64(len(r.Timeline))
	}
	near(t, "variance over mean", variance/mean, 1, 0.15)

	if !reflect.DeepEqual(r, sim.Run(t, s, unguarded)) {
		t.Error("one seed gave two results")
	}
	s.Seed++
	if reflect.DeepEqual(r, sim.Run(t, s, unguarded)) {
		t.Error("two seeds gave one result")
	}
}

func TestP99IsTheTail(t *testing.T) {
	for share, want := range map[float64]time.Duration{0.003: ms, 0.03: time.Hour} {
		s := sim.Scenario{Rate: 500, Length: 4 * time.Second, Healthy: sim.Mix(share, sim.Hangs(), sim.Answers(ms))}
		if got := sim.Run(t, s, unguarded).P99; got != want {
			t.Errorf("with %v hung, p99 = %v, want %v", share, got, want)
		}
	}
}

func TestRecoveryEndsWithTheLastFailedCall(t *testing.T) {
	refusingFor := func(d time.Duration) func() sim.Guard {
		return func() sim.Guard {
			start := time.Now()
			return func(ctx context.Context, fn func(context.Context) error) error {
				if time.Since(start) < d {
					return errors.New("refused")
				}
				return fn(ctx)
			}
		}
	}
	near(t, "recovery", sim.Run(t, outage(), refusingFor(7*time.Second)).Recovery.Seconds(), 3, 0.05)
	if got := sim.Run(t, outage(), refusingFor(time.Minute)).Recovery; got != sim.Never {
		t.Errorf("recovery = %v, want Never", got)
	}
}

func TestLayersMultiplyAttemptsAndHideErrors(t *testing.T) {
	inner := errors.New("inner")
	twice := sim.Guard(func(ctx context.Context, fn func(context.Context) error) error {
		if err := errors.Join(fn(ctx), fn(ctx)); errors.Is(err, inner) {
			t.Error("an error crossed a layer whole")
		}
		return inner
	})
	near(t, "load", sim.Run(t, outage(), func() sim.Guard { return twice.Calling(twice) }).Load(), 4, 0)
}

func TestBurstsLeaveAndAreNotCounted(t *testing.T) {
	s := sim.Scenario{Rate: 50, Length: 2 * time.Second, Healthy: sim.Answers(10 * ms), Bursts: []sim.Burst{
		{At: time.Second, Callers: 3, Patience: ms, Cancel: true},
		{At: time.Second, Callers: 5, Patience: ms},
	}}
	var canceled, expired atomic.Int32
	r := sim.Run(t, s, func() sim.Guard {
		return func(ctx context.Context, fn func(context.Context) error) error {
			err := fn(ctx)
			if errors.Is(err, context.Canceled) {
				canceled.Add(1)
			} else if errors.Is(err, context.DeadlineExceeded) {
				expired.Add(1)
			}
			return err
		}
	})
	if canceled.Load() != 3 || expired.Load() != 5 || r.Success() != 1 || r.Load() != 1 {
		t.Errorf("%d cancelled, %d expired, others %+v", canceled.Load(), expired.Load(), r.Counts)
	}
}
