package resilience

import (
	"context"
	"reflect"

	"github.com/resilience/resilience/internal/check"
)

// execute takes fn or do, because adapting one to the other would allocate.
func execute[T any](ctx context.Context, fn func(context.Context) (T, error), do func(context.Context) error, policies []Policy) (v T, err error) {
	if err := ctx.Err(); err != nil {
		return v, err
	}
	if fn == nil && do == nil {
		return v, Reject(errNilFunc).Err
	}
	c, first, next := newCall(ctx, fn, do, policies)
	r := first.Run(ctx, next)
	if r.attempt == &c.first {
		return c.value, r.Err
	}
	return valueOf[T](r)
}

// hold runs a call whose result outlives it. It returns the chosen attempt's task,
// which keeps its context and permits until it is finished. The task is nil if
// there is an error, or a policy returned success with no attempt.
func hold[T any](ctx context.Context, fn func(context.Context) (T, error), discard func(T), policies []Policy) (zero T, _ *task, _ error) {
	if err := ctx.Err(); err != nil {
		return zero, nil, err
	}
	if fn == nil {
		return zero, nil, Reject(errNilFunc).Err
	}
	c, first, next := newCall(ctx, fn, nil, policies)
	l := newHoldLedger(discard)
	c.ledger.Store(l)
	defer l.sweep(nil)

	r := first.Run(ctx, next)
	chosen, err := valueOf[T](r)
	if err != nil || r.attempt == nil {
		return zero, nil, err
	}
	// Discard the other attempts before claiming the chosen one. If that panics,
	// the deferred sweep then discards the chosen one too, rather than leak it.
	l.sweep(r.attempt)
	t := r.attempt.task
	if t == nil || !t.claim() {
		return zero, nil, Reject(errDiscarded).Err
	}
	return chosen, t, nil
}

// inlineSteps is how many steps share the call's allocation. That is enough for
// four policies, since the first is run directly.
const inlineSteps = 3

// newCall returns a call, the policy to run first, and the rest. It copies the
// policies so that the caller's variadic slice stays on the stack.
func newCall[T any](ctx context.Context, fn func(context.Context) (T, error), do func(context.Context) error, policies []Policy) (*typedCall[T], Policy, Next) {
	var c *typedCall[T]
	rest := &lastStep
	switch n := len(policies) - 1; {
	case n <= 0:
		c = new(typedCall[T])
	case n <= inlineSteps:
		both := new(struct {
			call  typedCall[T]
			steps [inlineSteps]step
		})
		c, rest = &both.call, link(both.steps[:n], policies[1:], rest)
	default:
		c, rest = new(typedCall[T]), link(make([]step, n), policies[1:], rest)
	}
	c.ctx, c.typed, c.fn, c.do = ctx, c, fn, do

	first := lastStep.policy
	for i, p := range policies {
		if check.IsNil(p) {
			first = PolicyFunc(nil) // which rejects the call
			break
		} else if i == 0 {
			first = p
		}
	}
	return c, first, Next{call: &c.call, step: rest, scope: &emptyScope}
}

// valueOf unpacks r. The types differ only if a policy returned a Result that
// it kept from another call.
func valueOf[T any](r Result) (zero T, err error) {
	if r.attempt == nil {
		return zero, r.Err
	}
	v, ok := r.attempt.value.(*T)
	if !ok {
		return zero, wrongType(reflect.TypeOf(r.attempt.value).Elem(), reflect.TypeFor[T]())
	}
	return *v, r.Err
}
