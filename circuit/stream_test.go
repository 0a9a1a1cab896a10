package circuit_test

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
)

// bothModes runs test in a bubble, with a classic and then an adaptive breaker.
func bothModes(t *testing.T, test func(*testing.T, *circuit.Breaker)) {
	for name, opt := range map[string]circuit.Option{"classic": nil, "adaptive": circuit.WithAdaptive()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, circuit.New(opt)) })
		})
	}
}

// read reads a stream that has an item at once, and ends with err after d.
func read(ctx context.Context, d time.Duration, err error, policies ...resilience.Policy) (last error) {
	source := func(ctx context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			if yield(1, nil) && takes(d)(ctx) == nil && err != nil {
				yield(0, err)
			}
		}
	}
	for _, last = range resilience.Stream(ctx, source, policies...) {
	}
	return last
}

func TestStreamsThatBreakMidwayOpenTheCircuit(t *testing.T) {
	bothModes(t, func(t *testing.T, b *circuit.Breaker) {
		for range 10 {
			_ = read(t.Context(), time.Second, errBoom, b)
		}
		testkit.Matches(t, read(t.Context(), 0, nil, b), circuit.ErrOpen)
	})
}

func TestOnlyTheWaitForTheFirstItemMakesAStreamSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := circuit.New(circuit.WithSlowCalls(time.Second, 1))
		testkit.Matches(t, read(t.Context(), 5*time.Second, nil, b), nil)
		late := func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) { time.Sleep(2 * time.Second); yield(1, nil) }
		}
		for range resilience.Stream(t.Context(), late, b) {
		}
		testkit.Equal(t, "snapshot", b.Snapshot(), circuit.Snapshot{Calls: 2, SlowCalls: 1, SlowCallRate: 0.5})
	})
}

func TestContentionIsASuccess(t *testing.T) {
	deadlock := resilience.ProposeKind(func(error, bool) (resilience.Verdict, resilience.Kind) {
		return resilience.Verdict{Outcome: resilience.Success, Retry: true}, resilience.KindContention
	})
	bothModes(t, func(t *testing.T, b *circuit.Breaker) {
		fail(t, b, 4)
		for range 50 {
			testkit.Matches(t, resilience.Do(t.Context(), testkit.Fail, deadlock, b), errBoom)
		}
		testkit.Equal(t, "snapshot", b.Snapshot(), circuit.Snapshot{})
	})
}
