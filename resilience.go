// Package resilience runs a function through policies that keep a failing
// dependency from taking a program down with it.
//
//	var users = standard.New("users", 2*time.Second)
//
//	user, err := resilience.Execute(ctx, fetchUser, users)
//
// That is a [Pipeline] of Timeout → CircuitBreaker → Bulkhead → Retry, in which
// the breaker counts one result for each exhausted retry sequence. Build one for
// each dependency, and send every call to that dependency through it. [New] builds
// a pipeline of any other policies.
//
// [Execute] runs a function that returns a value, and [Do] one that does not.
// [Stream] runs one that returns a sequence, and [Hold] one whose value must stay
// open. Package batch runs many, and [Serve] is for servers.
//
// # What an error means
//
// By default an error is retried, and counts against the breaker. Return
// [Expected](err) for an ordinary answer such as not found, [Throttled](err, wait)
// for "not now", and [Permanent](err) for a failure that is not worth retrying.
// List [NotIdempotent] as a policy if the function must not run twice.
//
// That is decided once, when the function returns, and every policy reads the
// same [Verdict] and [Kind]. A nil error is a [Success]. For any other:
//
//  1. A [Failure] with retry is proposed. For a [NotIdempotent] call it is
//     without retry, and [database/sql.ErrNoRows] is a Success. An adapter
//     proposes its own instead, with [Propose].
//  2. The outermost [Mark], [Expected], [Throttled] or error with a method
//     Verdict() Verdict replaces that. [Permanent] and [RetryAfter] adjust the
//     verdict beneath them. Of joined errors, the first with a mark decides.
//  3. The classifiers of [WithClassifier] may change it.
//  4. The attempt is [Inconclusive], whatever they say, if its caller cancelled
//     or gave it too little time: see [WithDeadlineFloor].
//
// So a timeout policy that cuts off an attempt is a Failure, and opens a breaker
// from either side of it. A rejection by a policy is Inconclusive and is not
// retried, also when it comes out of a nested call.
//
// # Packages
//
// The four policies are in timeout, circuit, bulkhead and retry. For some calls:
//
//   - balance spreads calls over replicas, or fails over;
//   - ratelimit keeps within a quota;
//   - hedge races a slow attempt against a second one;
//   - keyed gives each host or tenant policies of its own;
//   - fallback supplies another value, and cache the last good one.
//
// Adapters know what is safe to send twice: resiliencehttp for clients and
// servers, resiliencesql, and the module contrib/resiliencegrpc.
//
// Policies report what they do as an [Event], to [WithLogger] and [WithObserver].
// Package resiliencedebug is a page for the on-call engineer. The modules
// contrib/resilienceconfig, contrib/resilienceotel and contrib/resiliencefleet add
// a settings file, OpenTelemetry, and limits and circuits that processes share.
//
// For tests, chaos injects faults, clock has a fake clock, and policytest checks
// a [Policy] of your own. Policies run nothing in the background, and work
// inside [testing/synctest].
package resilience

import (
	"context"
	"iter"
	"slices"
)

// Execute calls fn through the policies, the first outermost, and returns the
// value and error of the attempt that they chose.
//
// If ctx is already done it returns ctx's error, and nothing runs or is
// counted. The context given to fn may end as soon as fn returns: use [Hold]
// for a result that needs it for longer.
//
// A panic or [runtime.Goexit] in fn frees every permit and continues in the
// caller. If fn ran on another goroutine the panic's value is a [*PanicError].
func Execute[T any](ctx context.Context, fn func(context.Context) (T, error), policies ...Policy) (T, error) {
	return execute(ctx, fn, nil, policies)
}

// Do is [Execute] for a function that returns no value.
//
//go:noinline
func Do(ctx context.Context, fn func(context.Context) error, policies ...Policy) error {
	// Inlined into another package, this would move policies to the heap.
	_, err := execute[struct{}](ctx, nil, fn, policies)
	return err
}

// Wrap returns a function that calls [Execute] with fn and the policies.
func Wrap[T any](fn func(context.Context) (T, error), policies ...Policy) func(context.Context) (T, error) {
	policies = slices.Clone(policies)
	return func(ctx context.Context) (T, error) { return execute(ctx, fn, nil, policies) }
}

// Hold is [Execute] for a result that outlives fn, such as a response body or
// database rows. The outcome is counted when fn returns, but the chosen attempt
// keeps its context and permits until release is called or that context ends.
// Release is never nil, and may be called more than once.
//
// Discard, which may be nil, gets each non-zero value that the caller does not:
// a retried attempt's before the backoff, a hedge loser's or an abandoned
// attempt's when it ends. It may run concurrently with itself.
//
// With an error the value is zero, and every attempt that has ended has been
// discarded and released.
func Hold[T any](ctx context.Context, fn func(context.Context) (T, error), discard func(T), policies ...Policy) (v T, release func(), err error) {
	v, t, err := hold(ctx, fn, discard, policies)
	if t == nil {
		return v, func() {}, err
	}
	stop := context.AfterFunc(t.ctx, t.finish)
	return v, func() { stop(); t.finish() }, nil
}

// Stream is [Execute] for a sequence, such as a model's tokens, a watch or a
// cursor's rows. Nothing starts until the sequence is ranged over, each range is
// a new call, and nothing is left when the loop ends.
//
//  1. An attempt lasts until the first item. Until then it is timed, retried and
//     hedged like any call. An empty stream is a success, and a fallback's value
//     is the only item.
//  2. After the first item nothing is repeated. The first error is yielded once,
//     and ends the stream.
//  3. A timeout policy bounds each wait for an item, and ctx bounds the whole.
//     Time that the reader takes is not counted. Open sees only ctx's deadline.
//  4. A stream that breaks later counts as one failed call. A reader who stops,
//     cancels or panics blames nobody.
//  5. Permits last until the stream ends.
//
// The context given to open ends with the stream. A panic in the source continues
// in the reader: under a hedge or [Next.WithAbandon], as a [*PanicError].
//
// The source is driven by [iter.Pull2], so neither it nor the loop may call
// [runtime.LockOSThread] and stay locked from one item to the next. If one must,
// add timeout.WithAbandon, which gives the source a goroutine of its own.
func Stream[T any](ctx context.Context, open func(context.Context) iter.Seq2[T, error], policies ...Policy) iter.Seq2[T, error] {
	policies = slices.Clone(policies)
	return func(yield func(T, error) bool) { stream(ctx, open, policies, yield) }
}

// Open is for adapters whose streams are not sequences, such as a response body.
// It is [Hold] with the rules of [Stream]: fn returns once the stream has started,
// and the adapter reports the rest through the [Flow]. It must call [Flow.End],
// unless ctx ends. With an error, the flow is nil.
func Open[T any](ctx context.Context, fn func(context.Context) (T, error), discard func(T), policies ...Policy) (T, *Flow, error) {
	v, f, err := openFlow(ctx, fn, discard, policies)
	if err == nil {
		f.endWithContext()
	}
	return v, f, err
}
