package cache

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/resilience/resilience"
)

// An outcome is how one call through the policies ended.
type outcome[V any] struct {
	result      resilience.Result
	value       V    // what the callers get, which may be a fallback's stand-in
	fetched     *V   // what the function returned, or nil if it did not succeed
	replaceable bool // a stale value may stand in, as a fallback would
	gaveUp      bool // see [resilience.GiveUp]
	panicked    *resilience.PanicError
}

// run calls fn through the policies.
func run[V any](ctx context.Context, fn func(context.Context) (V, error), policies []resilience.Policy) (o outcome[V]) {
	// Hedged attempts set these concurrently.
	var latest atomic.Pointer[V]
	var successes sync.Map // the Results, to tell them from values that a policy supplies

	outermost := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		o.result = next.Run(ctx)
		return o.result
	})
	innermost := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		r := next.Run(ctx)
		if r.Err == nil {
			successes.Store(r, nil)
		}
		return r
	})
	ctx = asOwnRequest(ctx)
	value, err := resilience.Execute(ctx, func(ctx context.Context) (V, error) {
		v, err := fn(ctx)
		if err == nil {
			latest.Store(&v)
		}
		return v, err
	}, slices.Concat([]resilience.Policy{outermost}, policies, []resilience.Policy{innermost})...)

	o.value, o.gaveUp = value, resilience.GaveUp(ctx)
	switch {
	case err != nil && o.result.Err == nil: // refused before any policy ran, as for a nil one
		o.result = resilience.Reject(err)
	case err != nil:
		o.replaceable = o.result.Kind() != resilience.KindAnswer && !errors.Is(err, resilience.ErrOutcomeUnknown)
	case o.result.Kind() == resilience.KindAnswer:
		o.fetched = latest.Load()
		if _, own := successes.Load(o.result); own && o.fetched != nil {
			o.fetched = &value // the hedge's winner, which need not be the latest
		}
	}
	return o
}

// asOwnRequest returns ctx as if a server had a request for the fetch alone. Then
// [resilience.GiveUp] marks that, and not the request of whoever came first.
func asOwnRequest(ctx context.Context) context.Context {
	request, _, _ := resilience.Serve(context.Background(), func(ctx context.Context) (context.Context, error) { return ctx, nil })
	return &overlay{ctx, request}
}

// An overlay is a context that has the values of top as well.
type overlay struct {
	context.Context
	top context.Context
}

func (o *overlay) Value(key any) any {
	if v := o.top.Value(key); v != nil {
		return v
	}
	return o.Context.Value(key)
}
