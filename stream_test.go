package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

type opener = func(context.Context) iter.Seq2[int, error]

// ticks yields 1 to n, a second apart, and then the error of end if it has one.
func ticks(n int, end func(context.Context) error) opener {
	return func(ctx context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for i := 1; i <= n; i++ {
				select {
				case <-time.After(time.Second):
				case <-ctx.Done():
					yield(0, ctx.Err())
					return
				}
				if !yield(i, nil) {
					return
				}
			}
			if err := end(ctx); err != nil {
				yield(0, err)
			}
		}
	}
}

// drain returns a stream's items and its error, which must come last.
func drain(t *testing.T, stream iter.Seq2[int, error]) (items []int, err error) {
	t.Helper()
	for v, e := range stream {
		if err != nil {
			t.Errorf("got %v, %v after %v", v, e, err)
		}
		if err = e; e == nil {
			items = append(items, v)
		}
	}
	return items, err
}

// An accountant is a policy that counts calls, as a breaker does, and holds a permit.
type accountant struct {
	kinds []resilience.Kind
	held  atomic.Int64
}

func (a *accountant) Run(ctx context.Context, next resilience.Next) resilience.Result {
	a.held.Add(1)
	count := func(r resilience.Result) resilience.Result { a.kinds = append(a.kinds, r.Kind()); return r }
	r := next.RunHolding(ctx, func() { a.held.Add(-1) })
	if stream := r.Flow(); stream != nil {
		stream.OnEnd(count)
		return r
	}
	return count(r)
}

func (a *accountant) check(t *testing.T, want ...resilience.Kind) {
	t.Helper()
	testkit.Equal(t, "counted", a.kinds, want)
	testkit.Equal(t, "permits held", a.held.Load(), 0)
}

// inEachMode runs test with the source as a coroutine, and on a goroutine of its own.
func inEachMode(t *testing.T, test func(t *testing.T, a *accountant, p resilience.Policy)) {
	for name, policies := range map[string]func() resilience.Policy{
		"plain": func() resilience.Policy { return standard.New("", 5*time.Second) },
		"hedged": func() resilience.Policy {
			return standard.New("", 5*time.Second, resilience.WithPolicies(hedge.New(time.Hour)))
		},
		"abandon": func() resilience.Policy {
			return pipe(timeout.New(5*time.Second, timeout.WithAbandon()), retry.New())
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := new(accountant)
				test(t, a, pipe(a, policies()))
			})
		})
	}
}

func TestStreamOutlivesItsTimeout(t *testing.T) {
	inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
		items, err := drain(t, resilience.Stream(t.Context(), ticks(600, testkit.Succeed), p))
		testkit.Equal(t, "items and error", fmt.Sprint(len(items), err), "600 <nil>")
		a.check(t, resilience.KindAnswer)
	})
}

func TestSilenceEndsAStream(t *testing.T) {
	var nested resilience.Result
	for name, stall := range map[string]func(context.Context) error{
		"with an error": testkit.Hang,
		"silently":      func(ctx context.Context) error { <-ctx.Done(); return nil },
		"in a nested call": func(ctx context.Context) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			nested = resultOf(ctx, testkit.Hang)
			return nested.Err
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
				var events testkit.Recorder
				start := time.Now()
				items, err := drain(t, resilience.Stream(t.Context(), ticks(2, stall), events.Around(p)))
				synctest.Wait()
				testkit.Equal(t, "items", items, []int{1, 2})
				testkit.Equal(t, "took", time.Since(start), 7*time.Second)
				testkit.Matches(t, err, timeout.ErrExceeded, context.DeadlineExceeded)
				testkit.Equal(t, "says so", strings.HasPrefix(err.Error(), "timeout: exceeded 5s of silence: "), true)
				testkit.Equal(t, "events", events.Names(), []string{timeout.EventExceeded})
				a.check(t, resilience.KindFailure)
			})
		})
	}
	testkit.Equal(t, "the nested call", nested.Kind(), resilience.KindFailure)
}

func TestNestedStreamThatIsCutOffForSilenceIsAFailure(t *testing.T) {
	inEachMode(t, func(t *testing.T, outer *accountant, p resilience.Policy) {
		inner := new(accountant)
		_, err := drain(t, resilience.Stream(t.Context(), func(ctx context.Context) iter.Seq2[int, error] {
			return resilience.Stream(ctx, ticks(2, testkit.Hang), inner)
		}, p))
		synctest.Wait()
		testkit.Matches(t, err, timeout.ErrExceeded)
		inner.check(t, resilience.KindFailure)
		outer.check(t, resilience.KindFailure)
	})
}

func TestCallerWhoLeavesBeforeTheFirstItemIsNoFailure(t *testing.T) {
	a := new(accountant)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	_, err := drain(t, resilience.Stream(ctx, ticks(0, func(context.Context) error { leave(); return errBoom }), a, resilience.NotIdempotent()))
	testkit.Matches(t, err, resilience.ErrOutcomeUnknown)
	a.check(t, resilience.KindInconclusive)
}

func TestShortestIdleLimitApplies(t *testing.T) {
	idle := func(d time.Duration) resilience.Policy { return timeout.New(5*time.Second, timeout.WithIdle(d)) }
	for want, p := range map[time.Duration]resilience.Policy{
		time.Minute:      idle(time.Minute),
		3 * time.Second:  pipe(idle(3*time.Second), idle(time.Minute)),
		20 * time.Second: pipe(timeout.New(20*time.Second), idle(0)),
		time.Hour:        idle(0), // the caller's
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now().Add(time.Second)
			ctx, cancel := context.WithDeadline(t.Context(), start.Add(time.Hour))
			defer cancel()
			_, err := drain(t, resilience.Stream(ctx, ticks(1, testkit.Hang), p))
			testkit.Equal(t, "silence", time.Since(start), want)
			testkit.Equal(t, "by a policy", errors.Is(err, timeout.ErrExceeded), want != time.Hour)
		})
	}
	testkit.Equal(t, "a negative limit is refused", timeout.New(1, timeout.WithIdle(-1)).Err() != nil, true)
}

func TestSlowReaderIsNoSilence(t *testing.T) {
	inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
		for _, err := range resilience.Stream(t.Context(), ticks(3, testkit.Succeed), p) {
			testkit.Equal(t, "error", err, nil)
			time.Sleep(time.Minute)
			testkit.Equal(t, "permits held", a.held.Load(), 1)
		}
		a.check(t, resilience.KindAnswer)
	})
}

func TestStreamIsRetriedOnlyBeforeItsFirstItem(t *testing.T) {
	inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
		opened, closed := 0, 0
		stream := resilience.Stream(t.Context(), func(ctx context.Context) iter.Seq2[int, error] {
			testkit.Equal(t, "earlier attempts closed", closed, opened)
			opened++
			return func(yield func(int, error) bool) {
				defer func() { <-ctx.Done(); closed++ }()
				ticks(2*(opened-1), testkit.Fail)(ctx)(yield)
			}
		}, p)
		testkit.Equal(t, "opened before the loop", opened, 0)
		items, err := drain(t, stream)
		testkit.Equal(t, "items, error, opened, closed", fmt.Sprint(items, err, opened, closed), "[1 2] boom 2 2")
		a.check(t, resilience.KindFailure)
	})
}

func TestFirstItemIsTimedButTheSourceSeesOnlyTheCallersDeadline(t *testing.T) {
	inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := drain(t, resilience.Stream(ctx, ticks(0, func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			testkit.Equal(t, "time left", time.Until(deadline), time.Hour)
			<-ctx.Done()
			return nil // which is not an empty stream
		}), p))
		synctest.Wait()
		testkit.Matches(t, err, timeout.ErrExceeded)
		a.check(t, resilience.KindFailure)
	})
}

func TestEmptyStreamIsASuccess(t *testing.T) {
	inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
		items, err := drain(t, resilience.Stream(t.Context(), ticks(0, testkit.Succeed), p))
		testkit.Equal(t, "items and error", fmt.Sprint(items, err), "[] <nil>")
		a.check(t, resilience.KindAnswer)
	})
}

func TestFallbackIsTheOnlyItem(t *testing.T) {
	inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
		items, err := drain(t, resilience.Stream(t.Context(), ticks(0, testkit.Fail), fallback.Value(7), p))
		testkit.Equal(t, "before the first item", fmt.Sprint(items, err), "[7] <nil>")
		items, err = drain(t, resilience.Stream(t.Context(), ticks(1, testkit.Fail), fallback.Value(7), p))
		testkit.Equal(t, "after it", fmt.Sprint(items, err), "[1] boom")
		a.check(t, resilience.KindFailure, resilience.KindFailure)
	})
}

func TestLaterErrorIsClassified(t *testing.T) {
	inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
		_, _ = drain(t, resilience.Stream(t.Context(), ticks(1, testkit.Return(resilience.Throttled(errBoom, 0))), p))
		_, _ = drain(t, resilience.Stream(t.Context(), ticks(1, testkit.Fail), p, always(ignored)))
		_, err := drain(t, resilience.Stream(t.Context(), ticks(1, testkit.Hang), p, resilience.NotIdempotent()))
		synctest.Wait()
		testkit.Matches(t, err, resilience.ErrOutcomeUnknown, timeout.ErrExceeded)
		a.check(t, resilience.KindThrottled, resilience.KindAnswer, resilience.KindFailure)
	})
}

func TestReaderWhoLeavesBlamesNobody(t *testing.T) {
	inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
		endless := ticks(1<<30, nil)
		for _, err := range resilience.Stream(t.Context(), endless, p) {
			testkit.Equal(t, "error", err, nil)
			break
		}
		value, _ := testkit.Panic(func() {
			for _, err := range resilience.Stream(t.Context(), endless, p) {
				testkit.Equal(t, "error", err, nil)
				panic("reader")
			}
		})
		testkit.Equal(t, "panic", value, any("reader"))

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var got []string
		for v, err := range resilience.Stream(ctx, endless, p) {
			cancel()
			got = append(got, fmt.Sprint(v, err))
		}
		testkit.Equal(t, "after cancelling", got, []string{"1 <nil>", "0 context canceled"})

		ctx, cancel = context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		_, err := drain(t, resilience.Stream(ctx, endless, p))
		synctest.Wait()
		testkit.Matches(t, err, context.DeadlineExceeded)
		a.check(t, resilience.KindAnswer, resilience.KindAnswer, resilience.KindAnswer, resilience.KindInconclusive)
	})
}

func TestPanicInASourceContinuesInTheReader(t *testing.T) {
	for items, want := range [][]resilience.Kind{nil, {resilience.KindFailure}} {
		inEachMode(t, func(t *testing.T, a *accountant, p resilience.Policy) {
			value, _ := testkit.Panic(func() {
				_, _ = drain(t, resilience.Stream(t.Context(), ticks(items, func(context.Context) error { panic(errBoom) }), p))
			})
			err, _ := value.(error)
			testkit.Matches(t, err, errBoom)
			a.check(t, want...)
		})
	}
}

func TestAbandonedSourceKeepsItsPermitUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, start := new(accountant), time.Now()
		deaf := ticks(1, func(context.Context) error { time.Sleep(time.Minute); return errBoom })
		_, err := drain(t, resilience.Stream(t.Context(), deaf, timeout.New(5*time.Second, timeout.WithAbandon()), a))
		testkit.Matches(t, err, timeout.ErrExceeded)
		testkit.Equal(t, "took", time.Since(start), 6*time.Second)
		testkit.Equal(t, "permits held", a.held.Load(), 1)
		time.Sleep(time.Minute)
		a.check(t, resilience.KindFailure)
	})
}

func TestHedgedStreamStopsItsLoser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int64
		pool := bulkhead.New(2)
		for _, err := range resilience.Stream(t.Context(), func(ctx context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				open.Add(1)
				defer open.Add(-1)
				time.Sleep(time.Duration(3-hedge.Attempt(ctx)) * time.Millisecond) // both start at once
				ticks(5, testkit.Succeed)(ctx)(yield)
			}
		}, hedge.New(time.Millisecond), pool) {
			testkit.Equal(t, "error", err, nil)
			synctest.Wait()
			testkit.Equal(t, "sources open", open.Load(), 1)
		}
		testkit.Equal(t, "left", fmt.Sprint(open.Load(), pool.Status().Busy), "0 false")
	})
}

func TestReaderLockedToItsThreadCanReadAHedgedStream(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	items, _ := drain(t, resilience.Stream(t.Context(), counter(3), hedge.New(time.Hour)))
	testkit.Equal(t, "items", items, []int{0, 1, 2})
}

func counter(n int) opener {
	return func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for i := 0; i < n && yield(i, nil); {
				i++
			}
		}
	}
}

func TestItemAllocatesNothing(t *testing.T) {
	for _, p := range []resilience.Policy{standard.New("", time.Hour), pipe(timeout.New(time.Hour), hedge.New(time.Hour))} {
		allocs := func(items int) float64 {
			return testing.AllocsPerRun(5, func() {
				for _, err := range resilience.Stream(t.Context(), counter(items), p) {
					if err != nil {
						t.Fatal(err)
					}
				}
			})
		}
		allocs(1) // so that the policies are warm
		if extra := allocs(2000) - allocs(1); extra > 10 {
			t.Errorf("2,000 items took %v more allocations than one", extra)
		}
	}
}

func TestBadStreamGetsAClearError(t *testing.T) {
	for want, open := range map[string]opener{
		"resilience: the function is nil":                  nil,
		"resilience: the function returned a nil sequence": func(context.Context) iter.Seq2[int, error] { return nil },
	} {
		_, err := drain(t, resilience.Stream(t.Context(), open, retry.New()))
		testkit.Equal(t, "error", fmt.Sprint(err), want)
	}
}
