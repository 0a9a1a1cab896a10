package resilience

import "context"

// NotIdempotent returns a policy that declares the function unsafe to run
// twice. Wherever it is listed, the call is never hedged, and is retried only
// if a mark or a classifier says so, or an adapter knows that the attempt had
// no effect.
//
// If the function gets no answer, because its context ends or its connection is
// lost, the error also matches [ErrOutcomeUnknown]. A failed dial does not, nor
// does a bare [io.EOF]. Under an adapter's [Propose], the adapter decides instead.
//
// It covers this call only. If another call encloses this one, list it there too.
func NotIdempotent() Policy { return notIdempotent{} }

type notIdempotent struct{}

func (notIdempotent) Run(ctx context.Context, next Next) Result {
	next.call.notIdempotent.Store(true)
	return next.Run(ctx)
}

func (notIdempotent) Describe() Description { return Description{Kind: "not_idempotent"} }

// NeverRetry returns a policy that clears [Verdict.Retry], whatever marks and
// classifiers say. An adapter lists it last for work that cannot run again at
// all, such as a request whose body has been read. It does not stop a hedge:
// list [NotIdempotent] too.
func NeverRetry() Policy { return neverRetry{} }

type neverRetry struct{}

func (neverRetry) Run(ctx context.Context, next Next) Result {
	r := next.Run(ctx)
	v := r.Verdict()
	v.Retry = false
	return r.with(v, r.Kind())
}

func (neverRetry) Describe() Description { return Description{Kind: "never_retry"} }
