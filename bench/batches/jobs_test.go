package batches

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/batch"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/standard"
)

// The rate limiter of a job that was told the quota.
const toldRate, toldBurst = quota - 1, 10

func upTo(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := 0; i < n && yield(i); i++ {
		}
	}
}

func withBatch(ctx context.Context, s scenario, call func(context.Context, int) error, done func(int, error)) error {
	var extra []resilience.Policy
	var ceiling batch.Option
	if s.write {
		extra = append(extra, resilience.NotIdempotent())
	}
	if s.told {
		extra = append(extra, ratelimit.New(toldRate, toldBurst))
	}
	if s.ceiling > 0 {
		ceiling = batch.WithWorkers(s.ceiling)
	}
	return batch.Each(ctx, upTo(items),
		func(ctx context.Context, item int) (struct{}, error) { return struct{}{}, call(ctx, item) },
		func(item int, _ struct{}, err error) error { done(item, err); return nil },
		standard.New("job", timeLimit, resilience.WithPolicies(extra...)), ceiling)
}

// withErrgroup is a careful job by hand. It has backoff's defaults, which retry for
// up to 15 minutes, bounds each attempt, obeys "not now" and never repeats a write.
func withErrgroup(limit int) runner {
	return func(ctx context.Context, s scenario, call func(context.Context, int) error, done func(int, error)) error {
		limiter := rate.NewLimiter(rate.Inf, 0)
		if s.told {
			limiter = rate.NewLimiter(toldRate, toldBurst)
		}
		attempt := func(item int) error {
			if err := limiter.Wait(ctx); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, timeLimit)
			defer cancel()
			switch err := call(ctx, item); {
			case errors.Is(err, errQuota):
				return backoff.RetryAfter(int(notNowFor / time.Second))
			case s.write:
				return backoff.Permanent(err)
			default:
				return err
			}
		}
		var mu sync.Mutex
		var g errgroup.Group
		g.SetLimit(limit)
		for item := range items {
			g.Go(func() error {
				_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, attempt(item) })
				mu.Lock()
				defer mu.Unlock()
				done(item, err)
				return nil
			})
		}
		return g.Wait()
	}
}
