package bulkhead

import (
	"context"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/patience"
)

// A Bulkhead is a policy that admits a limited number of calls at a time. It is
// safe for concurrent use, and one shared by pipelines is one limit.
type Bulkhead struct {
	permits permits
	learner patience.Learner
	release func() // made once: a method value would allocate on every call
}

// New returns a bulkhead of maxConcurrent permits, which must be at least 1.
func New(maxConcurrent int, opts ...Option) *Bulkhead {
	b := new(Bulkhead)
	b.permits.configure(newConfig("New", maxConcurrent, opts))
	b.release = b.permits.release
	return b
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (b *Bulkhead) Err() error { return b.permits.config.Load().err }

// Reconfigure replaces the settings, as if they had been given to [New]: an
// option that is left out returns to its default, so without [WithAdaptive] the
// limit becomes fixed. If any is bad, or was in [New], it returns that error and
// changes nothing.
//
// Calls in flight count against the new number, so after a cut none is admitted
// until enough have ended. Waiters keep their places and their time to wait. A
// bulkhead that stays adaptive keeps what it has learned.
func (b *Bulkhead) Reconfigure(maxConcurrent int, opts ...Option) error {
	if err := b.Err(); err != nil {
		return err
	}
	c := newConfig("Reconfigure", maxConcurrent, opts)
	if c.err == nil {
		b.permits.configure(c)
	}
	return c.err
}

// Run implements [resilience.Policy].
func (b *Bulkhead) Run(ctx context.Context, next resilience.Next) resilience.Result {
	c := b.permits.config.Load()
	if c.err != nil {
		return resilience.Reject(c.err)
	}
	if granted, ok := b.permits.tryAcquire(c); ok {
		return b.run(ctx, next, granted)
	}
	queued, wait := time.Now(), c.patience(ctx)
	granted, refused := b.permits.wait(ctx, wait, b.learner.Limit(ctx, wait))
	if refused != "" {
		return b.reject(ctx, next, refused)
	}
	admitted := time.Now()
	return b.learner.Judge(ctx, queued, admitted, b.run(ctx, next, granted))
}

func (b *Bulkhead) run(ctx context.Context, next resilience.Next, granted permit) resilience.Result {
	if granted.from == nil {
		return next.RunHolding(ctx, b.release)
	}
	how := unmeasured // if it panics
	defer func() {
		if c, changed := b.permits.finish(ctx, granted, how); changed {
			b.reportChange(ctx, next, c)
		}
	}()
	r := next.RunHolding(ctx, b.release)
	how = endingOf(ctx, r)
	return r
}

func (b *Bulkhead) reject(ctx context.Context, next resilience.Next, why reason) resilience.Result {
	err := &rejectedError{b.Limit(), why, ErrFull}
	if ctx.Err() != nil {
		err.reason, err.err = reasonDeadline, ctx.Err()
	}
	b.reportRejection(ctx, next, err)
	return resilience.Reject(err)
}

// Limit returns how many calls may run at once: the number given to [New], or
// with [WithAdaptive] the limit that is in force, from 1 to that number.
func (b *Bulkhead) Limit() int {
	if c, ok := b.permits.snapshot(); ok {
		return c.allowed()
	}
	return b.permits.config.Load().maxConcurrent
}

// InFlight returns the number of permits that are held. It is above
// [Bulkhead.Limit] for a while after the limit falls, and in an adaptive
// bulkhead while streams are open.
func (b *Bulkhead) InFlight() int { return int(b.permits.held.Load()) }

// Waiting returns the number of calls in the queue.
func (b *Bulkhead) Waiting() int { return b.permits.waiting() }
