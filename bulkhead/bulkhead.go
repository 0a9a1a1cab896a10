// Package bulkhead bounds how many calls run at once, so that one slow
// dependency cannot take all of a program's goroutines, connections and memory.
//
// Calls past the limit wait their turn, first come first served, but not for
// long: by default a second, or a quarter of the time left to their deadline if
// that is less. Under overload a longer wait admits every call too late to
// finish, and a healthy dependency looks dead.
//
// Listed before a retry, one permit covers all the attempts and the sleeps
// between them. Listed after it, each attempt queues for its own.
//
// A bulkhead limits concurrency, not rate: for a quota use package ratelimit.
// A call that runs the same bulkhead again further in needs a second permit.
package bulkhead

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/internal/patience"
)

// EventRejected reports a call that got no permit. Its attributes are
// max_concurrent and reason: full (it was not allowed to wait), queue_full,
// wait_exceeded, or deadline (its context expired in the queue).
const EventRejected = "bulkhead.rejected"

// The names of a bulkhead's gauges.
const (
	GaugeInFlight = "bulkhead.in_flight"
	GaugeWaiting  = "bulkhead.waiting"
	GaugeLimit    = "bulkhead.limit"
)

// A Bulkhead is a policy that admits a fixed number of calls at a time. It is
// safe for concurrent use, and one shared by pipelines is one limit.
type Bulkhead struct {
	config
	permits permits
	release func() // made once: a method value would allocate on every call
	err     error
}

type config struct {
	patience func(context.Context) time.Duration
	maxQueue int
	problems check.Problems
}

// An Option configures a [Bulkhead]. A nil Option does nothing.
type Option func(*config)

// WithMaxWait makes a call wait up to d for a permit, or until its context
// ends, instead of by the default rule. With 0 it is rejected at once.
func WithMaxWait(d time.Duration) Option {
	return func(c *config) {
		check.Require(&c.problems, d >= 0, "WithMaxWait", d, "0 or more")
		c.patience = func(context.Context) time.Duration { return d }
	}
}

// WithMaxQueue sets how many calls may wait. The default is 10,000, and n must
// be 0 or more.
func WithMaxQueue(n int) Option {
	return func(c *config) {
		check.Require(&c.problems, n >= 0, "WithMaxQueue", n, "0 or more")
		c.maxQueue = n
	}
}

// New returns a bulkhead of maxConcurrent permits, which must be at least 1.
func New(maxConcurrent int, opts ...Option) *Bulkhead {
	b := &Bulkhead{config: config{patience: patience.Default, maxQueue: 10_000}}
	check.Require(&b.problems, maxConcurrent >= 1, "New", maxConcurrent, "at least 1")
	check.Apply(&b.config, opts)
	b.err = check.Err("bulkhead", &b.problems)
	b.permits.init(max(maxConcurrent, 0))
	b.release = b.permits.release
	return b
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (b *Bulkhead) Err() error { return b.err }

// Run implements [resilience.Policy].
func (b *Bulkhead) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if b.err != nil {
		return resilience.Reject(b.err)
	}
	if _, admitted := b.permits.join(0); !admitted {
		if err := b.queue(ctx); err != nil {
			return b.reject(ctx, next, err)
		}
	}
	return next.RunHolding(ctx, b.release)
}

// queue waits for a permit.
func (b *Bulkhead) queue(ctx context.Context) *rejectedError {
	wait := b.patience(ctx)
	if wait == 0 {
		return b.rejection(ctx, reasonFull)
	}
	joined, admitted := b.permits.join(b.maxQueue)
	if !joined {
		return b.rejection(ctx, reasonQueueFull)
	}
	waitCtx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	if !admitted && !b.permits.wait(waitCtx) {
		return b.rejection(ctx, reasonWaitExceeded)
	}
	return nil
}

func (b *Bulkhead) rejection(ctx context.Context, why reason) *rejectedError {
	if err := ctx.Err(); err != nil {
		return &rejectedError{b.permits.limit, reasonDeadline, err}
	}
	return &rejectedError{b.permits.limit, why, ErrFull}
}

func (b *Bulkhead) reject(ctx context.Context, next resilience.Next, err *rejectedError) resilience.Result {
	if next.Observed() && !errors.Is(err, context.Canceled) {
		next.Emit(ctx, resilience.Event{
			Name: EventRejected, Level: slog.LevelWarn, Message: "bulkhead rejected a call", Err: err,
			Attrs: []slog.Attr{slog.Int64("max_concurrent", err.limit), slog.String("reason", string(err.reason))},
		})
	}
	return resilience.Reject(err)
}

// InFlight returns the number of permits that are held.
func (b *Bulkhead) InFlight() int { return int(b.permits.inFlight()) }

// Waiting returns the number of calls in the queue.
func (b *Bulkhead) Waiting() int { return int(b.permits.waiting()) }

// Status implements [resilience.StatusReporter].
func (b *Bulkhead) Status() resilience.Status {
	return resilience.Status{Busy: b.InFlight() > 0}
}

// Gauges implements [resilience.GaugeReporter].
func (b *Bulkhead) Gauges() []resilience.Gauge {
	return []resilience.Gauge{
		{Name: GaugeInFlight, Value: b.permits.inFlight()},
		{Name: GaugeWaiting, Value: b.permits.waiting()},
		{Name: GaugeLimit, Value: b.permits.limit},
	}
}
