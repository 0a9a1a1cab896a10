package bulkhead_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// offer starts calls at random, at a rate a second, for d. When they have ended
// it returns how many succeeded.
func offer(rate float64, d time.Duration, fn func(context.Context) error, policies ...resilience.Policy) (served int) {
	random := rand.New(rand.NewPCG(1, 2))
	var wg sync.WaitGroup
	var ok atomic.Int64
	for end := time.Now().Add(d); time.Now().Before(end); {
		wg.Go(func() {
			if resilience.Do(context.Background(), fn, policies...) == nil {
				ok.Add(1)
			}
		})
		time.Sleep(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
	}
	wg.Wait()
	return int(ok.Load())
}

func takes(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

var crowded = []struct {
	name    string
	permits int
	wait    bulkhead.Option
	rate    float64
	latency time.Duration
}{
	{"answers take most of the timeout", 32, nil, 100, 800 * time.Millisecond},
	{"the wait is as long as the timeout", 4, bulkhead.WithMaxWait(time.Second), 240, 50 * time.Millisecond},
	{"answers are quick", 8, nil, 240, 100 * time.Millisecond},
}

func TestTheQueueDoesNotMakeAHealthyDependencyLookDead(t *testing.T) {
	for _, tc := range crowded {
		t.Run(tc.name, func(t *testing.T) {
			bothKinds(t, func(t *testing.T, kind bulkhead.Option) {
				const length = 40 * time.Second
				var opened atomic.Bool
				breaker := circuit.New(circuit.WithOnStateChange(func(_, _ circuit.State) { opened.Store(true) }))
				served := offer(tc.rate, length, takes(tc.latency), timeout.New(time.Second), breaker, bulkhead.New(tc.permits, kind, tc.wait), retry.New())
				if capacity := tc.permits * int(length/tc.latency); served < capacity*9/10 || opened.Load() {
					t.Errorf("served %d of a capacity of %d; the breaker opened: %v", served, capacity, opened.Load())
				}
			})
		})
	}
}

func TestAHangBehindAQueueStillOpensTheBreaker(t *testing.T) {
	for _, tc := range crowded {
		t.Run(tc.name, func(t *testing.T) {
			bothKinds(t, func(t *testing.T, kind bulkhead.Option) {
				const hangs = 10 * time.Second
				breaker, start := circuit.New(), time.Now()
				time.AfterFunc(hangs, func() { testkit.Equal(t, "before the hang", breaker.State(), circuit.Closed) })
				time.AfterFunc(hangs+5*time.Second, func() { testkit.Equal(t, "5s into it", breaker.State(), circuit.Open) })
				offer(tc.rate, hangs+6*time.Second, func(ctx context.Context) error {
					if time.Since(start) >= hangs {
						return testkit.Hang(ctx)
					}
					return takes(tc.latency)(ctx)
				}, timeout.New(time.Second), breaker, bulkhead.New(tc.permits, kind, tc.wait), retry.New())
			})
		})
	}
}

// pool returns a dependency with ten workers that each take 100ms.
func pool() func(context.Context) error {
	busy := make(chan struct{}, 10)
	return func(context.Context) error {
		busy <- struct{}{}
		defer func() { <-busy }()
		time.Sleep(100 * time.Millisecond)
		return nil
	}
}

func TestAnOverloadShowsInGaugesAndEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, work := bulkhead.New(500, bulkhead.WithAdaptive()), pool()
		testkit.Equal(t, "new", fmt.Sprint(b.Describe()), "{bulkhead [max_concurrent=500 max_queue=10000 adaptive=true] [shedding=false]}")
		var rec testkit.Recorder
		p := rec.Around(timeout.New(time.Second), b)
		offer(50, 5*time.Second, work, p)
		testkit.Equal(t, "events while healthy", rec.Names(), nil)

		time.AfterFunc(6*time.Second, func() {
			limit := b.Limit()
			if limit < 11 || limit > 16 {
				t.Errorf("the limit is %d for 10 workers", limit)
			}
			testkit.Equal(t, "gauge", b.Gauges()[2], resilience.Gauge{Name: "bulkhead.limit", Value: int64(limit)})
			testkit.Equal(t, "status", b.Status(), resilience.Status{Busy: true, Degraded: true})
			state := b.Describe().State
			if latency := state[1].Value.Duration(); !state[0].Value.Bool() || latency < 100*time.Millisecond || latency > 120*time.Millisecond {
				t.Errorf("the state is %v", state)
			}
			testkit.Matches(t, b.Reconfigure(400, bulkhead.WithAdaptive()), nil)
			testkit.Equal(t, "limit under a new ceiling", b.Limit(), limit)
		})
		offer(300, 7*time.Second, work, p)
		time.Sleep(time.Minute)
		testkit.Equal(t, "limit after a quiet minute", b.Limit(), 400)
		testkit.Equal(t, "status then", b.Status(), resilience.Status{})
		offer(50, time.Second, work, p)

		numbers, lines := regexp.MustCompile(`=\d+`), map[string]int{}
		for _, line := range rec.Lines() {
			lines[numbers.ReplaceAllString(line, "")]++
		}
		const changed = " bulkhead.limit_changed limit max_concurrent reason="
		testkit.Equal(t, "began and ended", []int{lines["WARN"+changed+"overloaded"], lines["INFO"+changed+"recovered"]}, []int{1, 1})
		if lines["DEBUG"+changed+"adjusted"] == 0 || lines["WARN bulkhead.rejected max_concurrent reason=wait_exceeded limit"] == 0 {
			t.Errorf("the events are %v", lines)
		}
	})
}

func TestHeldPermitsCountOnlyAgainstTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, work := bulkhead.New(500, bulkhead.WithAdaptive()), pool()
		var releases []func()
		for range 200 {
			_, release, err := resilience.Hold(t.Context(), func(ctx context.Context) (int, error) { return 0, work(ctx) }, nil, b)
			testkit.Matches(t, err, nil)
			releases = append(releases, release)
		}
		var limit atomic.Int64
		time.AfterFunc(15*time.Second, func() { limit.Store(int64(b.Limit())) })
		if served := offer(300, 16*time.Second, work, b); served < 1500 || limit.Load() > 20 {
			t.Errorf("beside 200 streams, %d calls of 1,600 were served, at a limit of %d", served, limit.Load())
		}
		before := fmt.Sprint(b.Describe())
		for _, release := range releases {
			release()
		}
		testkit.Equal(t, "after the streams end", fmt.Sprint(b.Describe()), before)
	})
}

func TestQuickRefusalsAreNotTakenForTheUnloadedLatency(t *testing.T) {
	for name, tc := range map[string]struct {
		err  error
		want time.Duration
	}{
		"not now":   {resilience.Mark(testkit.ErrBoom, resilience.Verdict{Outcome: resilience.Ignored, Retry: true}), 0},
		"a failure": {testkit.ErrBoom, 0},
		"an answer": {resilience.Expected(testkit.ErrBoom), time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := bulkhead.New(100, bulkhead.WithAdaptive())
				offer(100, time.Second, func(context.Context) error { time.Sleep(time.Millisecond); return tc.err }, b)
				var got time.Duration
				if state := b.Describe().State; len(state) > 1 {
					got = state[1].Value.Duration()
				}
				testkit.Equal(t, "unloaded latency", got, tc.want)
			})
		})
	}
}

func TestEveryKindOfCutOffShowsAnOverload(t *testing.T) {
	hangUp := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		ctx, cancel := context.WithCancel(ctx)
		defer time.AfterFunc(600*time.Millisecond, cancel).Stop()
		defer cancel()
		return next.Run(ctx)
	})
	for name, around := range map[string]func(b resilience.Policy) []resilience.Policy{
		"a timeout inside": func(b resilience.Policy) []resilience.Policy {
			return []resilience.Policy{b, timeout.New(600 * time.Millisecond)}
		},
		"callers hang up": func(b resilience.Policy) []resilience.Policy { return []resilience.Policy{hangUp, b} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				work := pool()
				var abandoned sync.WaitGroup
				defer abandoned.Wait()
				served := offer(300, 20*time.Second, func(ctx context.Context) error {
					done := make(chan error, 1)
					abandoned.Go(func() { done <- work(ctx) })
					select {
					case err := <-done:
						return err
					case <-ctx.Done():
						return ctx.Err()
					}
				}, around(bulkhead.New(500, bulkhead.WithAdaptive()))...)
				if served < 1400 {
					t.Errorf("served %d of a capacity of 2,000", served)
				}
			})
		})
	}
}

func TestAnAdaptiveBulkheadWorksWithoutAQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.New(500, bulkhead.WithAdaptive(), bulkhead.WithMaxWait(0))
		start := time.Now()
		served := offer(300, 15*time.Second, pool(), b)
		if backlog := time.Since(start) - 15*time.Second; served < 1350 || backlog > 300*time.Millisecond {
			t.Errorf("served %d of a capacity of 1,500, and left a backlog of %v", served, backlog)
		}
	})
}

func TestAPanicGivesBackItsPermit(t *testing.T) {
	b := bulkhead.New(1, bulkhead.WithAdaptive(), bulkhead.WithMaxWait(0))
	value, _ := testkit.Panic(func() { _ = resilience.Do(t.Context(), func(context.Context) error { panic("boom") }, b) })
	testkit.Equal(t, "panic", value, any("boom"))
	testkit.Matches(t, resilience.Do(t.Context(), testkit.Succeed, b), nil)
}

func TestAnAdaptiveBulkheadAllocatesNothing(t *testing.T) {
	b := bulkhead.New(1, bulkhead.WithAdaptive())
	// The one is the call's own.
	testkit.Equal(t, "allocations", testing.AllocsPerRun(1000, func() { _ = resilience.Do(context.Background(), testkit.Succeed, b) }), 1)
}

// burst makes n calls at once, and returns how many succeeded.
func burst(n int, fn func(context.Context) error, policies ...resilience.Policy) (served int) {
	var wg sync.WaitGroup
	var ok atomic.Int64
	for range n {
		wg.Go(func() {
			if resilience.Do(context.Background(), fn, policies...) == nil {
				ok.Add(1)
			}
		})
	}
	wg.Wait()
	return int(ok.Load())
}

func TestBurstsThatFitInTheTimeoutAreServedEvenAfterAnOverload(t *testing.T) {
	for name, overload := range map[string]time.Duration{"from cold": 0, "after an overload": 20 * time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, work, limit := bulkhead.New(1000, bulkhead.WithAdaptive()), pool(), timeout.New(10*time.Second)
				offer(300, overload, work, limit, b)
				offer(20, 5*time.Second, work, limit, b)
				var bursts sync.WaitGroup
				for range 20 { // each takes 1.5s to serve, and every other one meets the last one's queue
					for _, gap := range []time.Duration{time.Second, 3 * time.Second} {
						bursts.Go(func() { testkit.Equal(t, "served", burst(150, work, limit, b), 150) })
						time.Sleep(gap)
					}
				}
				bursts.Wait()
			})
		})
	}
}
