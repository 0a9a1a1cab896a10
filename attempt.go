package resilience

import (
	"context"
	"errors"
	"math"
	"time"
)

// ErrPolicyTimeout tells a policy's deadline from a caller's. A policy that
// sets a deadline gives [context.WithTimeoutCause] a cause that matches it, and
// calls nested inside then count an attempt that it cuts off as a [Failure].
var ErrPolicyTimeout = errors.New("resilience: a policy's deadline passed")

var errSpare = errors.New("resilience: the call is not idempotent, and another attempt has started")

const defaultDeadlineFloor = 250 * time.Millisecond

// runFunc is the end of every chain: it runs the function and decides the verdict.
type runFunc struct{}

func (*runFunc) Run(ctx context.Context, n Next) Result {
	if err := ctx.Err(); err != nil {
		return Reject(err)
	}
	c := n.call
	// A NotIdempotent that is chosen at run time can come to light only after
	// a Race has started its second branch.
	if n.scope.spare && c.notIdempotent.Load() {
		return Reject(errSpare)
	}
	allowed := time.Duration(math.MaxInt64)
	if deadline, ok := c.ctx.Deadline(); ok {
		allowed = time.Until(deadline)
	}

	var a *attempt
	var err error
	if n.scope.abandon == nil {
		a, err = c.typed.invoke(ctx)
		n.keep(ctx, a)
	} else if a, err = n.invokeOrAbandon(ctx); a == nil && ctx.Err() == nil {
		ctx = n.scope.abandon
	}
	if err == nil {
		return Result{attempt: a, bits: succeeded}
	}
	return Result{Err: err, attempt: a, bits: ranBit}.WithVerdict(n.judge(ctx, err, allowed))
}

// judge decides what err means, for an attempt that started with allowed left
// to the caller's deadline.
func (n Next) judge(ctx context.Context, err error, allowed time.Duration) Verdict {
	awaitOverdue(ctx)
	// Read first: a caller who leaves while a classifier runs did not cause err.
	left := errors.Is(ctx.Err(), context.Canceled) ||
		ctx.Err() != nil && allowed <= n.scope.floor && n.endedByCallersDeadline(ctx)

	v, _ := applyMarks(err, n.scope.propose(err, !n.call.notIdempotent.Load()))
	for p := range n.scope.pipelines {
		for _, classify := range p.classifiers {
			v = classify(err, v)
		}
	}
	if left {
		v.Outcome = Inconclusive
	}
	return v
}

func (n Next) endedByCallersDeadline(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	callers, ok := n.call.ctx.Deadline()
	return ok && deadline.Equal(callers) && !policyTimedOut(ctx)
}

// policyTimedOut asks Err as well as the cause, because errgroup cancels with a
// sibling's error as the cause, and that may be a timeout.
func policyTimedOut(ctx context.Context) bool {
	return errors.Is(ctx.Err(), context.DeadlineExceeded) && errors.Is(context.Cause(ctx), ErrPolicyTimeout)
}

// awaitOverdue waits for a context whose deadline has passed to notice. Dialers
// and drivers set the deadline on their sockets, and can fail a moment before
// the context's own timer fires. The wait is bounded for contexts that report a
// deadline and do not enforce it.
func awaitOverdue(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); !ok || ctx.Err() != nil || time.Until(deadline) > 0 {
		return
	}
	select {
	case <-ctx.Done():
	case <-time.After(100 * time.Millisecond):
	}
}
