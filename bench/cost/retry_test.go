package cost

import (
	"context"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/eapache/go-resiliency/retrier"
	"github.com/failsafe-go/failsafe-go/retrypolicy"

	"github.com/resilience/resilience/bench/internal/settings"
	"github.com/resilience/resilience/retry"
)

// BenchmarkOneRetry fails once and then succeeds, with no wait between.
func BenchmarkOneRetry(b *testing.B) {
	each(b, []contender{
		{"resilience", func() caller {
			// The default budget would refuse most of these. This one costs the same.
			roomy := retry.NewBudget(2, 10, 10*time.Second)
			return ours(retry.New(retry.WithBackoff(retry.Constant(0)), retry.WithBudget(roomy)))
		}},
		{"failsafe-go", func() caller {
			return failsafeAlone(retrypolicy.NewBuilder[int]().WithMaxAttempts(settings.Attempts).Build())
		}},
		{"backoff", func() caller {
			opts := []backoff.RetryOption{backoff.WithBackOff(&backoff.ZeroBackOff{}), backoff.WithMaxTries(settings.Attempts)}
			return func(ctx context.Context, fn function) (int, error) {
				return backoff.Retry(ctx, func() (int, error) { return fn(ctx) }, opts...)
			}
		}},
		{"go-resiliency", func() caller {
			r := retrier.New(retrier.ConstantBackoff(settings.Attempts-1, 0), nil)
			return func(ctx context.Context, fn function) (v int, err error) {
				err = r.RunCtx(ctx, func(ctx context.Context) error { v, err = fn(ctx); return err })
				return v, err
			}
		}},
	}, func(b *testing.B, call caller) {
		var c counter
		loop(background, b, call, c.failThenSucceed)
		c.expect(b, 2)
	})
}
