// Package ratelimit keeps calls within a quota, with a token bucket.
//
// The bucket starts full, and each call takes a token. With none left a call
// waits its turn, first come first served, but not for long: by default a
// second, or a quarter of the time left to its deadline if that is less. If its
// token would come later than that it is rejected at once, with a
// [*LimitedError] that says when to come back. A call that is cancelled while it
// waits uses no token, and those behind it move up.
//
// List it after a retry or a hedge, so that each attempt takes a token, as the
// dependency counts them. A rejection says nothing about the dependency: it is
// not retried, and opens no breaker.
//
// The bucket is in memory, so replicas that share a quota must each take a part
// of it. It limits rate, not concurrency: when a dependency slows down, calls
// pile up at the same rate. For that use package bulkhead.
package ratelimit

import (
	"context"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/internal/patience"
)

// EventRejected reports a [LimitedError]. Its attributes are per_second, burst,
// retry_after, and reason: wait_too_long or queue_full.
const EventRejected = "ratelimit.rejected"

// The names of a limiter's gauges.
const (
	GaugeAvailable = "ratelimit.available"
	GaugeWaiting   = "ratelimit.waiting"
)

// A Limiter is a policy that admits calls at a fixed rate. It is safe for
// concurrent use, and one shared by pipelines is one quota.
type Limiter struct {
	config
	bucket *bucket
	err    error
}

type config struct {
	patience func(context.Context) time.Duration
	maxQueue int
	problems check.Problems
}

// An Option configures a [Limiter]. A nil Option does nothing.
type Option func(*config)

// WithMaxWait lets a call wait up to d for its token, instead of by the default
// rule. It is still rejected at once if the token would not come before its
// deadline. With 0 no call waits.
func WithMaxWait(d time.Duration) Option {
	return func(c *config) {
		check.Require(&c.problems, d >= 0, "WithMaxWait", d, "0 or more")
		c.patience = func(ctx context.Context) time.Duration {
			if deadline, ok := ctx.Deadline(); ok {
				return min(d, max(time.Until(deadline), 1)-1)
			}
			return d
		}
	}
}

// WithMaxQueue sets how many calls may wait for a token. The default is 10,000,
// and n must be 0 or more.
func WithMaxQueue(n int) Option {
	return func(c *config) {
		check.Require(&c.problems, n >= 0, "WithMaxQueue", n, "0 or more")
		c.maxQueue = n
	}
}

// New returns a limiter that hands out at most burst + perSecond × t tokens in
// any t seconds. PerSecond must be finite and above 0, and burst at least 1.
func New(perSecond float64, burst int, opts ...Option) *Limiter {
	l := &Limiter{config: config{patience: patience.Default, maxQueue: 10_000}}
	check.Require(&l.problems, check.Finite(perSecond) && perSecond > 0, "New perSecond", perSecond, "finite, and above 0")
	check.Require(&l.problems, burst >= 1, "New burst", burst, "at least 1")
	check.Apply(&l.config, opts)
	if l.err = check.Err("ratelimit", &l.problems); l.err == nil {
		l.bucket = newBucket(perSecond, burst)
	}
	return l
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (l *Limiter) Err() error { return l.err }

// Run implements [resilience.Policy].
func (l *Limiter) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if l.err != nil {
		return resilience.Reject(l.err)
	}
	if err := ctx.Err(); err != nil { // the function would not run, so keep the token
		return resilience.Reject(&waitError{err})
	}
	w, limited := l.bucket.take(l.patience(ctx), l.maxQueue)
	if limited != nil {
		l.report(ctx, next, limited)
		return resilience.Reject(limited)
	}
	if w != nil {
		if err := l.bucket.await(ctx, w); err != nil {
			return resilience.Reject(&waitError{err})
		}
	}
	return next.Run(ctx)
}

func (l *Limiter) report(ctx context.Context, next resilience.Next, err *LimitedError) {
	if next.Observed() {
		next.Emit(ctx, resilience.Event{
			Name: EventRejected, Level: slog.LevelWarn, Message: "rate limiter rejected a call", Err: err,
			Attrs: []slog.Attr{
				slog.Float64("per_second", l.bucket.perSecond), slog.Int("burst", l.bucket.burst),
				slog.Duration("retry_after", err.wait), slog.String("reason", string(err.reason)),
			},
		})
	}
}

// Status implements [resilience.StatusReporter]. A limiter is busy while it has
// no token, and degraded until its bucket is full again.
func (l *Limiter) Status() resilience.Status {
	if l.err != nil {
		return resilience.Status{}
	}
	tokens, _ := l.bucket.level()
	return resilience.Status{Busy: tokens == 0, Degraded: tokens < l.bucket.burst}
}

// Gauges implements [resilience.GaugeReporter].
func (l *Limiter) Gauges() []resilience.Gauge {
	if l.err != nil {
		return nil
	}
	tokens, waiting := l.bucket.level()
	return []resilience.Gauge{{Name: GaugeAvailable, Value: int64(tokens)}, {Name: GaugeWaiting, Value: int64(waiting)}}
}
