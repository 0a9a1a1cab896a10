package resilience_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/timeout"
)

func TestUnknownOutcomeThatAPolicyFindsIsNotRetried(t *testing.T) {
	runs := 0
	translate := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		r := next.Run(ctx)
		r.Err = errors.Join(resilience.ErrOutcomeUnknown, r.Err)
		return r
	})
	err := resilience.Do(t.Context(), func(context.Context) error { runs++; return testkit.ErrBoom }, quickRetry(), translate)
	testkit.Matches(t, err, resilience.ErrOutcomeUnknown)
	testkit.Equal(t, "runs", runs, 1)
}

func TestAbandonedAttemptThatHoldsAWriteIsNotRetried(t *testing.T) {
	type function = func(context.Context) error
	nest := func(fn function, policies ...resilience.Policy) function {
		return func(ctx context.Context) error { return resilience.Do(ctx, fn, policies...) }
	}
	for name, tc := range map[string]struct {
		middle, inner resilience.Policy
		runs          int64
	}{
		"a read":              {pipe(), pipe(), 3},
		"a write":             {pipe(), resilience.NotIdempotent(), 1},
		"in a pipeline":       {pipe(), pipe(resilience.NotIdempotent()), 1},
		"under another limit": {timeout.New(time.Hour, timeout.WithAbandon()), resilience.NotIdempotent(), 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var runs atomic.Int64
				stall := func(ctx context.Context) error { runs.Add(1); time.Sleep(time.Minute); return ctx.Err() }
				// The middle call outlives its context too, so that its error cannot speak.
				middle := func(ctx context.Context) error {
					defer time.Sleep(time.Minute)
					return nest(nest(stall, tc.inner), tc.middle)(ctx)
				}
				err := resilience.Do(t.Context(), middle, quickRetry(), timeout.New(time.Second, timeout.WithAbandon()))
				time.Sleep(time.Hour)
				testkit.Equal(t, "unknown", errors.Is(err, resilience.ErrOutcomeUnknown), tc.runs == 1)
				testkit.Equal(t, "runs", runs.Load(), tc.runs)
			})
		})
	}
}
