package resilience_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

type serveFunc func(context.Context, func(context.Context) error, ...resilience.Policy) (time.Duration, error)

// eachServer runs test in a bubble with Serve, and with ServeStream.
func eachServer(t *testing.T, test func(*testing.T, serveFunc)) {
	t.Helper()
	for name, serve := range map[string]serveFunc{
		"Serve": func(ctx context.Context, handler func(context.Context) error, policies ...resilience.Policy) (time.Duration, error) {
			_, comeBack, err := resilience.Serve(ctx, func(ctx context.Context) (int, error) { return 1, handler(ctx) }, policies...)
			return comeBack, err
		},
		"ServeStream": func(ctx context.Context, handler func(context.Context) error, policies ...resilience.Policy) (time.Duration, error) {
			return resilience.ServeStream(ctx, func(ctx context.Context, _ func()) error { return handler(ctx) }, policies...)
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, serve) }) })
	}
}

func TestServedHandlerRunsOnce(t *testing.T) {
	eachServer(t, func(t *testing.T, serve serveFunc) {
		insists := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			next.Run(ctx)
			return next.Run(ctx)
		})
		for _, policy := range []resilience.Policy{retry.New(), hedge.New(time.Millisecond), insists} {
			calls, start, failure := 0, time.Now(), resilience.RetryAfter(testkit.ErrBoom, time.Second)
			comeBack, err := serve(t.Context(), func(context.Context) error {
				calls++
				time.Sleep(time.Second)
				return failure
			}, policy)
			testkit.Equal(t, "calls", calls, 1)
			testkit.Equal(t, "time taken", time.Since(start), time.Second)
			testkit.Equal(t, "the error is untouched", err == failure, true)
			testkit.Equal(t, "comeBack", comeBack, 0)
		}
	})
}

func TestServerSaysWhenToComeBack(t *testing.T) {
	eachServer(t, func(t *testing.T, serve serveFunc) {
		tripped, forced, full := circuit.New(circuit.WithFailureThreshold(1)), circuit.New(), bulkhead.New(1, bulkhead.WithMaxWait(0))
		_ = resilience.Do(t.Context(), testkit.Fail, tripped)
		forced.ForceOpen()
		later := resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result {
			return resilience.Result{Err: resilience.RetryAfter(testkit.ErrBoom, time.Minute)}
		})
		for _, tc := range []struct {
			policies []resilience.Policy
			err      error
			want     time.Duration
		}{
			{[]resilience.Policy{tripped}, circuit.ErrOpen, 30 * time.Second},
			{[]resilience.Policy{forced}, circuit.ErrOpen, time.Second},
			{[]resilience.Policy{full, full}, bulkhead.ErrFull, time.Second},
			{[]resilience.Policy{later}, testkit.ErrBoom, time.Minute},
		} {
			comeBack, err := serve(t.Context(), testkit.Succeed, tc.policies...)
			testkit.Matches(t, err, tc.err)
			testkit.Equal(t, "comeBack after "+tc.err.Error(), comeBack, tc.want)
		}
	})
}

func TestHandlerNeverStartsAfterItsRequestWasRefused(t *testing.T) {
	eachServer(t, func(t *testing.T, serve serveFunc) {
		leave := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			return next.Race(ctx, func(r *resilience.Race) resilience.Result {
				r.Start()
				return resilience.Reject(testkit.ErrBoom)
			})
		})
		dawdle := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			time.Sleep(time.Second)
			return next.Run(context.WithoutCancel(ctx))
		})
		comeBack, _ := serve(t.Context(), func(context.Context) error { t.Error("it ran"); return nil }, leave, dawdle)
		testkit.Equal(t, "comeBack", comeBack, time.Second)
		time.Sleep(time.Minute)
	})
}

func TestServerLearnsThatACallGaveUp(t *testing.T) {
	eachServer(t, func(t *testing.T, serve serveFunc) {
		recovers := func(ctx context.Context) error {
			if retry.Attempt(ctx) == 1 {
				return testkit.ErrBoom
			}
			return nil
		}
		for name, tc := range map[string]struct {
			call func(context.Context)
			want bool
		}{
			"exhausted":     {func(ctx context.Context) { _ = resilience.Do(ctx, testkit.Fail, retry.New()) }, true},
			"out of time":   {func(ctx context.Context) { _ = resilience.Do(ctx, testkit.Hang, timeout.New(time.Second), retry.New()) }, true},
			"said so":       {resilience.GiveUp, true},
			"recovered":     {func(ctx context.Context) { _ = resilience.Do(ctx, recovers, retry.New()) }, false},
			"never retried": {func(ctx context.Context) { _ = resilience.Do(ctx, testkit.Fail) }, false},
			"cancelled": {func(ctx context.Context) {
				ctx, cancel := context.WithCancel(ctx)
				time.AfterFunc(time.Second, cancel)
				_ = resilience.Do(ctx, testkit.Hang, retry.New())
			}, false},
		} {
			_, _ = serve(t.Context(), func(outer context.Context) error {
				_, err := serve(outer, func(inner context.Context) error {
					tc.call(inner)
					testkit.Equal(t, name, resilience.GaveUp(inner), tc.want)
					return nil
				})
				testkit.Equal(t, name+", in the enclosing handler", resilience.GaveUp(outer), tc.want)
				return err
			})
		}
		resilience.GiveUp(t.Context())
		testkit.Equal(t, "outside a handler", resilience.GaveUp(t.Context()), false)
	})
}

func TestStreamIsJudgedWhenItBeginsAndKeepsItsPermit(t *testing.T) {
	for _, opt := range []timeout.Option{nil, timeout.WithAbandon()} {
		synctest.Test(t, func(t *testing.T) {
			var seen testkit.Recorder
			permits := bulkhead.New(1)
			_, err := resilience.ServeStream(t.Context(), func(ctx context.Context, streaming func()) error {
				testkit.Equal(t, "outcomes before", len(seen.Outcomes()), 0)
				streaming()
				streaming()
				testkit.Equal(t, "outcomes after", seen.Outcomes(), []resilience.Outcome{resilience.Success})
				time.Sleep(time.Minute)
				testkit.Equal(t, "the context is live", ctx.Err() == nil, true)
				testkit.Equal(t, "permits held", permits.InFlight(), 1)
				return testkit.ErrBoom
			}, &seen, timeout.New(time.Hour, opt), permits)
			testkit.Matches(t, err, testkit.ErrBoom)
			testkit.Equal(t, "permits held at the end", permits.InFlight(), 0)
		})
	}
}

func TestStreamHandlersPanicReachesTheServer(t *testing.T) {
	for _, abandon := range []timeout.Option{nil, timeout.WithAbandon()} {
		for _, streams := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				permits, breaker := bulkhead.New(1), circuit.New(circuit.WithFailureThreshold(1))
				value, _ := testkit.Panic(func() {
					_, _ = resilience.ServeStream(t.Context(), func(_ context.Context, streaming func()) error {
						if streams {
							streaming()
						}
						panic(testkit.ErrBoom)
					}, timeout.New(time.Hour, abandon), breaker, permits)
				})
				err, _ := value.(error)
				testkit.Matches(t, err, testkit.ErrBoom)
				testkit.Equal(t, "the value is untouched", err == testkit.ErrBoom, abandon == nil)
				testkit.Equal(t, "permits held", permits.InFlight(), 0)
				testkit.Equal(t, "counted as a failure", breaker.State() == circuit.Open, !streams)
			})
		}
	}
}

func TestStreamHandlersGoexitFreesItsPermit(t *testing.T) {
	permits := bulkhead.New(1)
	_, returned := testkit.Panic(func() {
		_, _ = resilience.ServeStream(t.Context(), func(context.Context, func()) error { runtime.Goexit(); return nil }, permits)
	})
	testkit.Equal(t, "returned", returned, false)
	testkit.Equal(t, "permits held", permits.InFlight(), 0)
}

func TestPolicysPanicReachesTheServer(t *testing.T) {
	eachServer(t, func(t *testing.T, serve serveFunc) {
		broken := resilience.PolicyFunc(func(context.Context, resilience.Next) resilience.Result { panic(testkit.ErrBoom) })
		value, _ := testkit.Panic(func() { _, _ = serve(t.Context(), testkit.Succeed, broken) })
		err, _ := value.(error)
		testkit.Matches(t, err, testkit.ErrBoom)
	})
}

func TestAbandonedStreamHandlerKeepsItsPermitAndReportsItsPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen testkit.Recorder
		permits, start := bulkhead.New(1), time.Now()
		comeBack, err := resilience.ServeStream(t.Context(), func(_ context.Context, streaming func()) error {
			time.Sleep(time.Minute)
			streaming()
			panic("late")
		}, seen.Around(timeout.New(time.Second, timeout.WithAbandon()), permits))
		testkit.Equal(t, "timed out", errors.Is(err, timeout.ErrExceeded) && comeBack == 0, true)
		testkit.Equal(t, "time taken", time.Since(start), time.Second)
		testkit.Equal(t, "permits held", permits.InFlight(), 1)
		time.Sleep(time.Hour)
		testkit.Equal(t, "permits held at the end", permits.InFlight(), 0)
		testkit.Equal(t, "events", seen.Names(), []string{timeout.EventExceeded, resilience.EventLatePanic})
	})
}

func TestStreamingHandlerKeepsItsPermitUntilItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := new(accountant)
		_, _ = resilience.ServeStream(t.Context(), func(ctx context.Context, streaming func()) error {
			streaming()
			<-ctx.Done()
			time.Sleep(time.Minute)
			testkit.Equal(t, "permits held", a.held.Load(), 1)
			return nil
		}, timeout.New(time.Second), a)
		a.check(t, resilience.KindAnswer)
	})
}
