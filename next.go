package resilience

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
)

// WithAbandon returns n changed so that the function runs on a goroutine of its
// own, and is no longer waited for once ctx is done. Every policy then sees a
// failed attempt at once. What they hold through [Next.RunHolding] stays held
// until the function really returns, and its late result is discarded.
//
// The error matches [ErrOutcomeUnknown] if the call is [NotIdempotent], or the
// function has made a call that is.
func (n Next) WithAbandon(ctx context.Context) Next {
	n.scope = n.scope.child()
	n.scope.abandon = ctx
	return n
}

// WithStandIn returns n changed so that each attempt runs standIn in the
// function's place. Its error is judged as the function's would be, so it is
// classified, retried and counted, as an injected fault must be.
//
// StandIn may call fn once, before it returns. If it then returns an error that
// does not wrap fn's, the function's answer is lost: its value is discarded, and
// if the call is [NotIdempotent], or the function has made a call that is, the
// error matches [ErrOutcomeUnknown].
//
// Of several stand-ins the outermost runs first, and its fn is the next one.
func (n Next) WithStandIn(standIn func(ctx context.Context, fn func(context.Context) error) error) Next {
	outer := n.scope.standIn
	n.scope = n.scope.child()
	n.scope.standIn = nest(outer, standIn)
	return n
}

// Idempotent reports whether the function may run twice, or concurrently with
// itself: it is false if [NotIdempotent] is listed in the call or its pipelines.
// One that is chosen at run time, as by a keyed set, counts only once the call
// has reached it, so ask again before a second attempt.
//
// Whether to run the function again after a failure is in [Verdict.Retry].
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

// Observed reports whether any observer or logger would get an event. Ask
// before building one.
func (n Next) Observed() bool { return n.scope.observed }

// Emit sends e to the pipelines that the policy is inside, innermost first.
func (n Next) Emit(ctx context.Context, e Event) { emit(ctx, n.scope, e, false) }

// EmitTransition is [Next.Emit] for a change of state, which loggers never
// suppress.
func (n Next) EmitTransition(ctx context.Context, e Event) { emit(ctx, n.scope, e, true) }

// WithAttrs returns n changed so that events from further in carry attrs.
func (n Next) WithAttrs(attrs ...slog.Attr) Next {
	n.scope = n.scope.child()
	n.scope.attrs = slices.Concat(n.scope.attrs, attrs)
	return n
}

// CallState returns the state that owner, usually a policy, keeps for the call
// that next belongs to. It starts as the zero S and is the same for all of the
// call's attempts, so a policy inside a retry can remember what it tried. Hedged
// attempts use it concurrently.
func CallState[S, O any](next Next, owner *O) *S {
	for {
		newest := next.call.states.Load()
		for s := newest; s != nil; s = s.older {
			if value, ok := s.value.(*S); ok && s.owner == any(owner) {
				return value
			}
		}
		both := new(struct {
			state callState
			value S
		})
		both.state = callState{owner, &both.value, newest}
		if next.call.states.CompareAndSwap(newest, &both.state) {
			return &both.value
		}
	}
}

// Supply lets a policy give the caller a value of its own. It discards r, calls
// fn, and returns r with fn's value and error. The verdict stands, so policies
// further out still learn how the dependency fared. A policy that did not run
// next passes Result{}, and the verdict is [Inconclusive].
//
// If T is not assignable to the call's result type, fn is not called and Err
// names both types. The result type of [Do] is struct{}.
func Supply[T any](ctx context.Context, next Next, r Result, fn func(context.Context) (T, error)) Result {
	if r.Err == nil && r.bits == 0 {
		r = r.WithKind(KindInconclusive)
	}
	r = r.WithVerdict(r.Verdict()) // so that it no longer depends on Err
	r.Discard()

	a := next.call.typed.blank()
	slot := reflect.ValueOf(a.value).Elem()
	if t := reflect.TypeFor[T](); !t.AssignableTo(slot.Type()) {
		r.Err, r.attempt = wrongType(t, slot.Type()), nil
		return r
	}
	value, err := fn(ctx)
	slot.Set(reflect.ValueOf(&value).Elem())
	next.call.keep(ctx, next.scope.branch, a)
	r.Err, r.attempt = err, a
	return r
}
