package resilience

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// A Policy wraps the rest of a call.
//
// Run may reject the call with [Reject], or run next once or several times and
// return one of the results, with its Err or verdict changed if it likes.
// It is called concurrently, and must not use next after it has returned.
//
// A policy may also have a method Err() error, which reports bad options to
// [New], and may implement [StatusReporter], [GaugeReporter] and [Composite].
type Policy interface {
	Run(ctx context.Context, next Next) Result
}

// PolicyFunc makes a [Policy] of a function.
type PolicyFunc func(ctx context.Context, next Next) Result

// Run calls f.
func (f PolicyFunc) Run(ctx context.Context, next Next) Result {
	if f == nil {
		return Reject(errNilPolicy)
	}
	return f(ctx, next)
}

// Next is the rest of a call: the policies further in, and then the function.
// A policy receives one; to test a policy, give it to [Do].
type Next struct {
	call  *call
	step  *step
	scope *scope
}

// A step is a policy and what follows it. Every chain ends in lastStep.
type step struct {
	policy Policy
	next   *step
}

var lastStep = step{policy: &runFunc{}}

// link chains the policies, in steps, ahead of rest.
func link(steps []step, policies []Policy, rest *step) *step {
	for i := len(policies) - 1; i >= 0; i-- {
		steps[i] = step{policies[i], rest}
		rest = &steps[i]
	}
	return rest
}

// A scope is what the policies further out have decided for those further in.
// It is immutable, so concurrent attempts can share it.
type scope struct {
	outer    *scope
	pipeline *Pipeline // entered here, or nil

	attrs    []slog.Attr
	observed bool
	floor    time.Duration
	propose  func(err error, idempotent bool) Verdict
	abandon  context.Context
	branch   *task // the goroutine of a Race that this runs on, or nil
	spare    bool  // started while another branch was running
}

var emptyScope = scope{floor: defaultDeadlineFloor, propose: proposeDefault}

// enter returns n with a scope of its own, for the caller to fill in.
func (n Next) enter() Next {
	s := *n.scope
	s.outer, s.pipeline = n.scope, nil
	n.scope = &s
	return n
}

// Run runs the rest of the call. It may be called again for another attempt.
// If ctx is done the function does not start.
func (n Next) Run(ctx context.Context) Result {
	return n.step.policy.Run(ctx, Next{n.call, n.step.next, n.scope})
}

// RunHolding is [Next.Run] for a policy that has taken something for the
// attempt, such as a permit or a context. It calls release exactly once, panics
// included, when nothing started inside needs the thing any more.
//
// That is usually before it returns. It is later, and maybe on another
// goroutine, if the result is kept by [Hold], or if an abandoned attempt or the
// loser of a [Race] is still running.
func (n Next) RunHolding(ctx context.Context, release func()) Result {
	var since uint64
	if l := n.call.ledger.Load(); l != nil {
		since = l.begun.Load()
	}
	defer func() {
		if l := n.call.ledger.Load(); l == nil || !l.attach(release, n.scope.branch, since) {
			release()
		}
	}()
	return n.Run(ctx)
}

// Idempotent reports whether the function may run twice, or concurrently with
// itself: it is false if [NotIdempotent] is listed anywhere in the call.
// Whether to run it again after a failure is in [Verdict.Retry] instead.
func (n Next) Idempotent() bool {
	for s := n.step; s != nil; s = s.next {
		if forbidsRepeat(s.policy) {
			return false
		}
	}
	return !n.call.notIdempotent.Load()
}

// CallerLeft reports whether the context given to [Execute] was cancelled or
// has reached the caller's own deadline. It is false if a policy ended that
// context: the timeout or the hedge of an enclosing call.
func (n Next) CallerLeft() bool {
	ctx := n.call.ctx
	return ctx.Err() != nil && !policyTimedOut(ctx) && !errors.Is(context.Cause(ctx), errLostRace)
}

// NotIdempotent returns a policy that declares the function unsafe to run
// twice. Wherever it is listed, the call is never hedged, and is retried only
// if a mark or a classifier says so, or an adapter knows that the attempt had
// no effect.
//
// It covers this call only. If another call encloses this one, list it there too.
func NotIdempotent() Policy { return notIdempotent{} }

type notIdempotent struct{}

func (notIdempotent) Run(ctx context.Context, next Next) Result {
	next.call.forbidRepeat()
	return next.Run(ctx)
}

func (c *call) forbidRepeat() {
	c.notIdempotent.Store(true)
	for w := enclosingWatch(c.ctx); w != nil; w = w.outer {
		w.seen.Store(true)
	}
}

func forbidsRepeat(p Policy) bool {
	if pipeline, ok := p.(*Pipeline); ok {
		return pipeline != nil && pipeline.notIdempotent
	}
	_, ok := p.(notIdempotent)
	return ok
}
