package cache

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/nested"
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
	ctx = nested.WithRequest(ctx, new(nested.Request)) // the fetch's own, not that of whoever came first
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
