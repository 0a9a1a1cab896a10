package batch_test

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/batch"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

const endless = -1

var errBoom = testkit.ErrBoom

// A job runs a batch of the numbers from 0, and checks that each one that was taken
// is reported exactly once. A synctest bubble around it fails if anything is left running.
type job struct {
	items  int
	fn     func(ctx context.Context, item, run int) error // run counts from 1
	done   func(item int) error
	onTake func(item int)
	policy resilience.Policy
	opts   []batch.Option

	mu      sync.Mutex
	runs    map[int]int
	results map[int]error
	taken   int
	took    time.Duration
}

func (j *job) run(ctx context.Context, t *testing.T) error {
	t.Helper()
	j.runs, j.results = map[int]int{}, map[int]error{}
	began := time.Now()
	defer func() {
		j.mu.Lock() // Each does not wait for an abandoned call, so only this orders its count before our reads.
		defer j.mu.Unlock()
		j.took = time.Since(began)
		testkit.Equal(t, "items reported", len(j.results), j.taken)
	}()
	var inDone atomic.Bool
	return batch.Each(ctx, j.input, j.call, func(item, _ int, err error) error {
		if _, twice := j.results[item]; twice || inDone.Swap(true) {
			t.Errorf("item %d was reported twice, or during another", item)
		}
		defer inDone.Store(false)
		if j.results[item] = err; j.done == nil {
			return nil
		}
		return j.done(item)
	}, j.policy, j.opts...)
}

func (j *job) mustRun(t *testing.T) {
	t.Helper()
	if err := j.run(t.Context(), t); err != nil {
		t.Fatal(err)
	}
}

func (j *job) input(yield func(int) bool) {
	for i := 0; i != j.items; i++ {
		if j.onTake != nil {
			j.onTake(i)
		}
		if j.taken++; !yield(i) {
			return
		}
	}
}

func (j *job) call(ctx context.Context, item int) (int, error) {
	j.mu.Lock()
	j.runs[item]++
	run := j.runs[item]
	j.mu.Unlock()
	return item, j.fn(ctx, item, run)
}

func (j *job) failed() (n int) {
	for _, err := range j.results {
		if err != nil {
			n++
		}
	}
	return n
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func work(ctx context.Context, _, _ int) error { return sleep(ctx, 100*time.Millisecond) }

func pipeline(policies ...resilience.Policy) *resilience.Pipeline {
	return resilience.MustNew(resilience.WithPolicies(policies...))
}

func usual(inner ...resilience.Policy) *resilience.Pipeline {
	return standard.New("test", 2*time.Second, resilience.WithPolicies(inner...))
}

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// mixed has items that succeed, hang and rest, so that a stop finds each kind in hand.
func mixed(ctx context.Context, item, run int) error {
	switch item % 10 {
	case 3:
		return testkit.Hang(ctx)
	case 7:
		return resilience.RetryAfter(errBoom, time.Minute)
	}
	return work(ctx, item, run)
}

func at(n int, do func() error) func(int) error {
	return func(item int) error {
		if item != n {
			return nil
		}
		return do()
	}
}

func TestStoppingReportsTheItemsInHand(t *testing.T) {
	errFull := errors.New("disk full")
	bubble(t, "cancellation", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		j := job{items: endless, fn: mixed, done: at(50, func() error { cancel(errFull); return nil })}
		testkit.Matches(t, j.run(ctx, t), context.Canceled, errFull)
		testkit.Matches(t, j.results[3], context.Canceled)
		testkit.Matches(t, j.results[7], batch.ErrUnfinished, context.Canceled, errBoom)
	})
	bubble(t, "a deadline", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		j := job{items: endless, fn: mixed, policy: usual()}
		testkit.Matches(t, j.run(ctx, t), context.DeadlineExceeded)
		testkit.Equal(t, "time", j.took, time.Second)
	})
	bubble(t, "an error from done", func(t *testing.T) {
		j := job{items: endless, fn: mixed, done: at(50, func() error { return errFull })}
		if err := j.run(t.Context(), t); err != errFull {
			t.Errorf("got %v", err)
		}
		testkit.Matches(t, j.results[7], batch.ErrUnfinished)
		testkit.MatchesNone(t, j.results[7], errFull)
	})
	bubble(t, "a context that has already ended", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		j := job{items: endless, fn: work}
		testkit.Matches(t, j.run(ctx, t), context.Canceled)
		testkit.Equal(t, "taken", j.taken, 0)
	})
	bubble(t, "a write in flight is unknown, not unfinished", func(t *testing.T) {
		j := job{items: endless, fn: mixed, policy: usual(resilience.NotIdempotent()), done: at(5, func() error { return errFull })}
		testkit.Matches(t, j.run(t.Context(), t), errFull)
		testkit.Matches(t, j.results[3], resilience.ErrOutcomeUnknown)
		testkit.MatchesNone(t, j.results[3], batch.ErrUnfinished)
	})
}

func TestAPanicContinuesInTheCaller(t *testing.T) {
	places := map[string]func(j *job, blow func(int) error){
		"fn": func(j *job, blow func(int) error) {
			j.fn = func(ctx context.Context, item, run int) error { return errors.Join(blow(item), mixed(ctx, item, run)) }
		},
		"done":      func(j *job, blow func(int) error) { j.done = blow },
		"the input": func(j *job, blow func(int) error) { j.onTake = func(item int) { _ = blow(item) } },
		"WithContext": func(j *job, blow func(int) error) {
			j.opts = append(j.opts, batch.WithContext(func(ctx context.Context, item int) context.Context { _ = blow(item); return ctx }))
		},
		"an observer": func(j *job, blow func(int) error) {
			j.policy = resilience.MustNew(resilience.WithObserver(resilience.ObserverFunc(func(context.Context, resilience.Event) { _ = blow(50) })))
		},
	}
	for name, place := range places {
		bubble(t, "a panic in "+name, func(t *testing.T) {
			j := job{items: endless, fn: mixed}
			place(&j, at(50, func() error { panic(errBoom) }))
			value, _ := testkit.Panic(func() { _ = j.run(t.Context(), t) })
			err, _ := value.(error)
			testkit.Matches(t, err, errBoom)
			if p, ok := value.(*resilience.PanicError); ok == (name == "the input") || ok && !strings.Contains(string(p.Stack), "batch_test.go") {
				t.Errorf("panicked with %v", value)
			}
			if name == "fn" && j.results[50] != value {
				t.Errorf("the item that panicked was reported with %v", j.results[50])
			}
		})
		bubble(t, "Goexit in "+name, func(t *testing.T) {
			j := job{items: endless, fn: mixed}
			place(&j, at(50, func() error { runtime.Goexit(); return nil }))
			if value, returned := testkit.Panic(func() { _ = j.run(t.Context(), t) }); value != nil || returned {
				t.Errorf("panicked with %v, returned %v", value, returned)
			}
		})
	}
}

func TestBadArgumentsTakeNoItem(t *testing.T) {
	var items iter.Seq[int] = func(func(int) bool) { t.Error("an item was taken") }
	fn := func(context.Context, int) (int, error) { return 0, nil }
	done := func(int, int, error) error { return nil }
	each := func(p resilience.Policy, opts ...batch.Option) error {
		return batch.Each(t.Context(), items, fn, done, p, opts...)
	}
	_, mapErr := batch.Map(t.Context(), []int{1}, fn, nil, nil, batch.WithWorkers(-1))
	for want, err := range map[string]error{
		"batch: items(nil): must be non-nil":                batch.Each(t.Context(), nil, fn, done, nil),
		"batch: fn(nil): must be non-nil":                   batch.Each(t.Context(), items, nil, done, nil),
		"batch: done(nil): must be non-nil":                 batch.Each(t.Context(), items, fn, nil, nil),
		"batch: WithWorkers(0): must be above 0":            each(nil, batch.WithWorkers(0)),
		"batch: WithWorkers(-1): must be above 0":           mapErr,
		"batch: WithPatience(0s): must be above 0":          each(nil, batch.WithPatience(0)),
		"batch: WithContext(nil): must be non-nil":          each(nil, batch.WithContext[int](nil)),
		"timeout: New(0s): must be above 0":                 each(timeout.New(0)),
		"batch: p(a nil *resilience.Pipeline): must be a p": each((*resilience.Pipeline)(nil)),
		"batch: WithContext(a func(context.Context, string) context.Context): must be a func(context.Context, int)": each(nil,
			batch.WithContext(func(ctx context.Context, _ string) context.Context { return ctx })),
	} {
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestWorkersBoundTheItemsInHand(t *testing.T) {
	for _, workers := range []int{1, 3, 40} {
		synctest.Test(t, func(t *testing.T) {
			var reported atomic.Int64
			most := 0
			j := job{items: 500, fn: work, opts: []batch.Option{batch.WithWorkers(workers)}}
			j.onTake = func(item int) { most = max(most, item+1-int(reported.Load())) }
			j.done = func(int) error { reported.Add(1); return nil }
			j.mustRun(t)
			testkit.Equal(t, "most in hand", most, workers)
		})
	}
}

func TestAnInputThatWaitsForDoneHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		previous := make(chan struct{}, 1)
		previous <- struct{}{}
		j := job{items: 3, onTake: func(int) { <-previous }, done: func(int) error { previous <- struct{}{}; return nil }}
		j.fn = func(_ context.Context, _, run int) error {
			return times(1, run, resilience.Throttled(errBoom, time.Second))
		}
		j.mustRun(t)
		testkit.Equal(t, "time", j.took, 3*time.Second)
	})
}

// times returns err for the first n runs.
func times(n, run int, err error) error {
	if run > n {
		return nil
	}
	return err
}

func TestPatience(t *testing.T) {
	minute := []batch.Option{batch.WithPatience(time.Minute)}
	for name, policy := range map[string]func() resilience.Policy{
		"reads":  func() resilience.Policy { return usual() },
		"writes": func() resilience.Policy { return usual(resilience.NotIdempotent()) },
		"none":   func() resilience.Policy { return nil },
	} {
		bubble(t, "runs out for "+name, func(t *testing.T) {
			j := job{items: endless, policy: policy(), opts: minute, fn: func(context.Context, int, int) error { return errBoom }}
			testkit.Matches(t, j.run(t.Context(), t), batch.ErrStalled)
			if j.took != time.Minute || j.taken > 50 {
				t.Errorf("took %v and %d items", j.took, j.taken)
			}
		})
	}
	bubble(t, "ends a function that hangs", func(t *testing.T) {
		j := job{items: 1, fn: func(ctx context.Context, _, _ int) error { return testkit.Hang(ctx) }}
		testkit.Equal(t, "error", j.run(t.Context(), t).Error(), "batch: stalled: no item was answered for 5m0s")
	})
	bubble(t, "ends a wait that is longer, and is not retried", func(t *testing.T) {
		j := job{items: 1, opts: minute, fn: func(context.Context, int, int) error { return resilience.Throttled(errBoom, time.Hour) }}
		err := j.run(t.Context(), t)
		testkit.Matches(t, err, batch.ErrStalled, errBoom)
		testkit.Equal(t, "retry", resilience.VerdictOf(err).Retry, false)
		testkit.Matches(t, j.results[0], batch.ErrUnfinished, errBoom)
	})
	bubble(t, "does not count a slow input", func(t *testing.T) {
		(&job{items: 3, fn: work, opts: minute, onTake: func(int) { time.Sleep(time.Hour) }}).mustRun(t)
	})
	bubble(t, "does not count a slow done", func(t *testing.T) {
		(&job{items: 9, fn: work, opts: minute, done: func(int) error { time.Sleep(time.Hour); return nil }}).mustRun(t)
	})
}

func TestWithContextReachesThePolicyOnceForAnItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		j := job{items: 12, fn: work, policy: pipeline(ratelimit.New(1, 10))}
		j.opts = append(j.opts, batch.WithContext(func(ctx context.Context, item int) context.Context {
			calls.Add(1)
			return ratelimit.Weigh(ctx, item)
		}))
		j.mustRun(t)
		testkit.Matches(t, j.results[11], ratelimit.ErrTooHeavy)
		if j.failed() != 1 || calls.Load() != 12 || j.took < 45*time.Second {
			t.Errorf("%d failed, with %d contexts in %v", j.failed(), calls.Load(), j.took)
		}
	})
}

func TestAnItemsOwnDeadlineEndsItsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breaker := circuit.New()
		breaker.ForceOpen()
		j := job{items: 1, fn: work, policy: breaker}
		j.opts = append(j.opts, batch.WithContext(func(ctx context.Context, _ int) context.Context {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			t.Cleanup(cancel)
			return ctx
		}))
		j.mustRun(t)
		testkit.Matches(t, j.results[0], context.DeadlineExceeded)
	})
}

func TestMap(t *testing.T) {
	double := func(ctx context.Context, n int) (int, error) {
		if n < 0 {
			return 0, resilience.Expected(errBoom)
		}
		return 2 * n, sleep(ctx, time.Duration(n)*time.Second)
	}
	bubble(t, "keeps the order", func(t *testing.T) {
		got, err := batch.Map(t.Context(), []int{5, 1, 4, 2, 3}, double, nil)
		testkit.Equal(t, "values", got, []int{10, 2, 8, 4, 6})
		testkit.Equal(t, "error", err, nil)
		got, err = batch.Map(t.Context(), nil, double, nil)
		testkit.Equal(t, "no items", len(got) == 0 && err == nil, true)
	})
	bubble(t, "says which items failed", func(t *testing.T) {
		got, err := batch.Map(t.Context(), []int{1, -1, 2, -2}, double, nil)
		testkit.Equal(t, "values", got, []int{2, 0, 4, 0})
		testkit.Equal(t, "error", err.Error(), "batch: 2 of 4 items failed; item 1: boom")
		testkit.Matches(t, err, errBoom)
		e, _ := errors.AsType[*batch.Error](err)
		if e.Items[0] != nil || e.Items[2] != nil || !errors.Is(e.Items[3], errBoom) {
			t.Errorf("got %v", e.Items)
		}
	})
	bubble(t, "counts the items that it never took", func(t *testing.T) {
		_, err := batch.Map(t.Context(), []int{1, 600, 1}, double, nil, batch.WithWorkers(1))
		testkit.Equal(t, "error", err.Error(),
			"batch: 2 of 3 items failed; item 1: context canceled; stopped by: batch: stalled: no item was answered for 5m0s")
		testkit.Matches(t, err, batch.ErrStalled)
		e, _ := errors.AsType[*batch.Error](err)
		testkit.Matches(t, e.Items[2], batch.ErrUnfinished)
	})
}

// Whatever fails and whenever the batch stops, each item is reported once, a write that
// may have been applied is never sent again, and ErrUnfinished means that it was not.
func TestRandomBatches(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			open := circuit.New()
			open.ForceOpen()
			outcomes := []error{nil, nil, nil, errBoom, resilience.Expected(errBoom), context.DeadlineExceeded,
				resilience.Do(t.Context(), testkit.Succeed, open), resilience.Throttled(errBoom, time.Second)}
			const items, noEffect = 100, 7
			var applied [items]atomic.Int64
			j := job{items: items, opts: []batch.Option{batch.WithWorkers(1 + random.IntN(40))}}
			j.fn = func(ctx context.Context, item, run int) error {
				luck := rand.New(rand.NewPCG(seed, uint64(item*1000+run)))
				i := luck.IntN(len(outcomes))
				if i == noEffect {
					return outcomes[i]
				}
				applied[item].Add(1)
				return errors.Join(sleep(ctx, time.Duration(luck.ExpFloat64()*float64(time.Second))), outcomes[i])
			}
			policies := []resilience.Policy{usual(), hedge.New(time.Second), ratelimit.New(20, 2), resilience.NotIdempotent()}
			random.Shuffle(len(policies), func(a, b int) { policies[a], policies[b] = policies[b], policies[a] })
			j.policy = pipeline(slices.Clone(policies)...)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			defer time.AfterFunc(time.Duration(random.IntN(60_000))*time.Millisecond, cancel).Stop()
			if err := j.run(ctx, t); err == nil && j.taken != items {
				t.Errorf("seed %d: finished after %d items", seed, j.taken)
			}
			for item, err := range j.results {
				if n := applied[item].Load(); n > 1 || n == 1 && errors.Is(err, batch.ErrUnfinished) || n == 0 && err == nil {
					t.Errorf("seed %d: item %d was applied %d times, and reported with %v", seed, item, n, err)
				}
			}
		})
	}
}
