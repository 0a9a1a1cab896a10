// Package batch runs many items through a policy, for backfills, migrations and
// fan-outs. It finds the concurrency that the dependency can take, and accounts
// for every item.
//
// A request that is rejected should fail at once, but an item should wait:
//
//   - After "not now", an open circuit or load shedding, it waits and runs again,
//     as often as it takes. Any other rejection is its result.
//   - If a retry gave up on it, or its error is marked as worth retrying, it gets
//     two more rounds, after 2s and 4s. A round is one call through the policy.
//   - When ten items in a row get no answer, the batch runs one at a time, with
//     pauses, until one does. A long run of bad items looks the same as an outage,
//     so return their errors with [resilience.Expected].
//
// An item that may have done a write gets no further round. That is one whose
// function made a [resilience.NotIdempotent] call that may have taken effect, such
// as a POST through resiliencehttp. It is also one that ran under NotIdempotent,
// unless its error says that it had no effect, as [resilience.Throttled] does. The
// batch cannot see other side effects: if the function has any that must not be
// repeated, list NotIdempotent.
package batch

import (
	"context"
	"iter"
	"slices"

	"github.com/resilience/resilience"
)

// Each calls fn for each of the items through p, several at a time. If fn applies
// policies of its own, p may be nil. Memory goes with the workers, so items may
// be endless.
//
// Done gets each item that was taken exactly once, with its final result, in the
// order in which they finish. It runs on another goroutine than items does, and
// never concurrently with itself. A fallback's value is a final result.
//
// Each returns nil when every item has been reported, failed ones included. It
// stops early when ctx ends, done returns an error, or [WithPatience] runs out. It
// then cancels the calls in flight, reports the items in hand, and returns the
// reason. It cannot interrupt items, so a sequence that blocks should watch ctx.
//
// A panic stops it in the same way, and continues in the caller: unless it came
// from items, as a [*resilience.PanicError].
func Each[In, Out any](ctx context.Context, items iter.Seq[In], fn func(context.Context, In) (Out, error),
	done func(In, Out, error) error, p resilience.Policy, opts ...Option,
) error {
	j, err := newJob(fn, p, opts, argument{"items", items != nil}, argument{"done", done != nil})
	if err != nil {
		return err
	}
	return j.run(ctx, items, func(it *item[In, Out]) error { return done(it.in, it.out, it.err) })
}

// Map is [Each] for a slice. It returns a value for every item, in their order. If
// any item failed, [errors.As] finds an [*Error] that says which.
func Map[In, Out any](ctx context.Context, items []In, fn func(context.Context, In) (Out, error),
	p resilience.Policy, opts ...Option,
) ([]Out, error) {
	j, err := newJob(fn, p, opts)
	if err != nil {
		return nil, err
	}
	outs, errs := make([]Out, len(items)), slices.Repeat([]error{ErrUnfinished}, len(items))
	stopped := j.run(ctx, slices.Values(items), func(it *item[In, Out]) error {
		outs[it.index], errs[it.index] = it.out, it.err
		return nil
	})
	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		return outs, nil
	}
	// One item's mark must not make an enclosing retry repeat all the others.
	return outs, resilience.Permanent(&Error{Items: errs, stopped: stopped})
}
