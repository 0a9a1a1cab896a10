package resilience

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/resilience/resilience/internal/nested"
)

var lastStep = step{policy: &runFunc{}}

var errSpare = errors.New("resilience: the call is not idempotent, and another attempt has started")

// runFunc is the end of every chain: it runs the function and decides the verdict.
type runFunc struct{}

func (*runFunc) Run(ctx context.Context, n Next) Result {
	if !n.call.notIdempotent.Load() {
		return runAttempt(ctx, n)
	}
	// Counted before ctx is checked, so that an enclosing call that abandons this
	// one cannot miss the write.
	nested.CountWrite(n.call.ctx, 1)
	r := runAttempt(ctx, n)
	if r.Err != nil && (!r.Ran() || r.Verdict().Retry || r.Throttled()) {
		nested.CountWrite(n.call.ctx, -1)
	}
	return r
}

func runAttempt(ctx context.Context, n Next) Result {
	if err := ctx.Err(); err != nil {
		return Reject(err)
	}
	c, s := n.call, n.scope
	// A hedge may have started before a keyed set further in chose NotIdempotent.
	if s.spare && c.notIdempotent.Load() {
		return Reject(errSpare)
	}
	allowed := time.Duration(math.MaxInt64)
	if deadline, ok := c.ctx.Deadline(); ok {
		allowed = time.Until(deadline)
	}

	var a *attempt
	var err error
	if s.abandon == nil {
		a, err = c.invokeThrough(ctx, s.standIn)
		c.keep(ctx, s.branch, a)
	} else if a, err = invokeOrAbandon(ctx, c, s); a == nil && ctx.Err() == nil {
		ctx = s.abandon // the context that ended the attempt, so the one to judge by
	}
	if err == nil {
		return Result{attempt: a, bits: succeeded}
	}
	r := judge(ctx, c, s, err, allowed)
	r.attempt = a
	return r
}
