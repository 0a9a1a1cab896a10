package resilience

import "context"

// A Policy wraps the rest of a call.
//
// Run may reject the call with [Reject], or run next once or several times and
// return one of the results, with its Err or verdict changed if it likes.
// It is called concurrently, and must not use next after it has returned.
// Package policytest checks these rules.
//
// A policy may also implement [StatusReporter], [GaugeReporter], [Describer] and
// [Composite], and have these methods:
//
//	Err() error            // its bad options, which New then returns
//	Announcer() *Announcer // the source of its events that no call causes
//
// Its errors may match [ErrShed], and have these methods:
//
//	Verdict() Verdict                  // what the error means to an enclosing call
//	ErrorType() string                 // a name for metrics, one of a few
//	RetryAfter() (time.Duration, bool) // when a rejected call may come back, if known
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
		if l := n.call.ledger.Load(); l == nil || !l.postpone(release, n.scope.branch, since) {
			release()
		}
	}()
	return n.Run(ctx)
}

// A step is a policy and what follows it. The last one runs the function.
type step struct {
	policy Policy
	next   *step
}

// link chains the policies ahead of rest and returns the first step. It fills
// in steps, which the caller allocates.
func link(steps []step, policies []Policy, rest *step) *step {
	for i := len(policies) - 1; i >= 0; i-- {
		steps[i] = step{policies[i], rest}
		rest = &steps[i]
	}
	return rest
}
