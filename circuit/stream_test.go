package circuit_test

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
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
	for _, length := range []time.Duration{time.Second, 65 * time.Second, 4 * time.Minute} {
		bothModes(t, func(t *testing.T, b *circuit.Breaker) {
			for range 10 {
				_ = read(t.Context(), length, errBoom, b)
			}
			testkit.Matches(t, read(t.Context(), 0, nil, b), circuit.ErrOpen)
		})
	}
}

// traffic calls fn on a goroutine of its own ten times a second for d, and then
// cancels those that still run. It returns how many were rejected.
func traffic(t *testing.T, d time.Duration, fn func(ctx context.Context, i int) error) int64 {
	ctx, cancel := context.WithCancel(t.Context())
	var rejected atomic.Int64
	var wg sync.WaitGroup
	for i := range int(d / (100 * time.Millisecond)) {
		wg.Go(func() {
			if errors.Is(fn(ctx, i), circuit.ErrOpen) {
				rejected.Add(1)
			}
		})
		time.Sleep(100 * time.Millisecond)
	}
	cancel()
	wg.Wait()
	return rejected.Load()
}

func TestStreamsThatKeepBreakingDoNotRegainTrafficByStarting(t *testing.T) {
	for name, spread := range map[string]time.Duration{"at the same point": 1, "at any point": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			bothModes(t, func(t *testing.T, b *circuit.Breaker) {
				rejected := traffic(t, 2*time.Minute, func(ctx context.Context, i int) error {
					return read(ctx, 5*time.Second-time.Duration(rand.New(rand.NewPCG(uint64(i), 0)).Int64N(int64(spread))), errBoom, b)
				})
				if rejected < 960 {
					t.Errorf("it rejected %d streams of 1200, want four in five", rejected)
				}
			})
		})
	}
}

func TestSteadyStreamsThatAllBreakLateOpenTheCircuit(t *testing.T) {
	bothModes(t, func(t *testing.T, b *circuit.Breaker) {
		if rejected := traffic(t, 5*time.Minute, func(ctx context.Context, _ int) error { return read(ctx, 65*time.Second, errBoom, b) }); rejected < 500 {
			t.Errorf("it rejected %d streams of 3000", rejected)
		}
	})
}

func TestEndlessStreamClosesTheCircuit(t *testing.T) {
	for name, tc := range map[string]struct {
		fail  func(context.Context, *circuit.Breaker) error
		after time.Duration
	}{
		"after refusals":       {func(ctx context.Context, b *circuit.Breaker) error { return resilience.Do(ctx, testkit.Fail, b) }, 0},
		"after broken streams": {func(ctx context.Context, b *circuit.Breaker) error { return read(ctx, 4*time.Second, errBoom, b) }, 8 * time.Second},
		"after broken watches": {func(ctx context.Context, b *circuit.Breaker) error { return read(ctx, time.Hour, errBoom, b) }, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			bothModes(t, func(t *testing.T, b *circuit.Breaker) {
				var rec testkit.Recorder
				var wg sync.WaitGroup
				p := rec.Around(b)
				for range 10 {
					wg.Go(func() { _ = tc.fail(t.Context(), b) })
				}
				wg.Wait()
				testkit.Matches(t, b.Wait(t.Context()), nil)
				go read(t.Context(), 24*time.Hour, nil, p) //nolint:errcheck // the test's end stops it
				if tc.after > 0 {
					time.Sleep(tc.after - time.Nanosecond)
					testkit.Equal(t, "closed too soon", b.State() == circuit.Closed, false)
					time.Sleep(time.Nanosecond)
				}
				synctest.Wait()
				testkit.Equal(t, "snapshot", b.Snapshot(), circuit.Snapshot{})
				testkit.Matches(t, resilience.Do(t.Context(), testkit.Succeed, p), nil)
				testkit.Equal(t, "events", rec.Names(), []string{circuit.EventHalfOpen, circuit.EventClosed})
			})
		})
	}
}

func TestWaitEndsWhenAStreamHasProvedItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := circuit.New(circuit.WithFailureThreshold(1))
		_ = read(t.Context(), time.Second, errBoom, b)
		time.Sleep(30 * time.Second)
		go read(t.Context(), time.Hour, nil, b) //nolint:errcheck // the test's end stops it
		synctest.Wait()
		start := time.Now()
		testkit.Matches(t, b.Wait(t.Context()), nil)
		testkit.Equal(t, "waited", time.Since(start), 2*time.Second)
	})
}

func TestReaderWhoStopsAProbeAfterAnItemVouchesForIt(t *testing.T) {
	bothModes(t, func(t *testing.T, b *circuit.Breaker) {
		for b.State() == circuit.Closed {
			_ = read(t.Context(), 10*time.Second, errBoom, b)
		}
		testkit.Matches(t, b.Wait(t.Context()), nil)
		breaksLater := func(context.Context) iter.Seq2[int, error] { return slices.All([]error{nil, errBoom}) }
		for _, err := range resilience.Stream(t.Context(), breaksLater, b) {
			testkit.Matches(t, err, nil)
			break
		}
		testkit.Equal(t, "snapshot", b.Snapshot(), circuit.Snapshot{})
	})
}

func TestQuickFailuresAmongLongStreamsOpenNothing(t *testing.T) {
	for name, opts := range map[string][]circuit.Option{
		"in a row":       nil,
		"a time window":  {circuit.WithFailureRate(0.3)},
		"a count window": {circuit.WithFailureRate(0.3), circuit.WithCountWindow(20)},
		"adaptive":       {circuit.WithAdaptive()},
	} {
		for _, oneBreaks := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				b := circuit.New(opts...)
				testkit.Equal(t, "rejected with "+name, traffic(t, time.Minute, func(ctx context.Context, i int) error {
					switch {
					case i%10 < 2:
						return resilience.Do(ctx, testkit.Fail, b)
					case i == 15 && oneBreaks:
						return read(ctx, 20*time.Second, errBoom, b)
					}
					return read(ctx, time.Hour, nil, b)
				}), 0)
			})
		}
	}
}

// Streams stall at one provider, and a failover moves new ones soon after the first breaks.
func TestOldStreamsThatBreakDoNotShutOutNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := circuit.New(circuit.WithAdaptive())
		testkit.Equal(t, "rejected", traffic(t, time.Minute, func(ctx context.Context, i int) error {
			if i < 55 {
				return read(ctx, 5*time.Second, errBoom, b)
			}
			return read(ctx, time.Hour, nil, b)
		}), 0)
	})
}

func TestOnlyTheWaitForTheFirstItemMakesAStreamSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := circuit.New(circuit.WithSlowCalls(time.Second, 1))
		testkit.Matches(t, read(t.Context(), 5*time.Second, nil, b), nil)
		late := func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) { time.Sleep(2 * time.Second); yield(1, nil) }
		}
		for _, err := range resilience.Stream(t.Context(), late, b) {
			testkit.Matches(t, err, nil)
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
