// Package nested lets the calls that a function makes report to whoever runs that
// function, through its context.
package nested

import (
	"context"
	"sync/atomic"
)

// Writes counts the NotIdempotent attempts that may have taken effect under a
// context. If there are any, the function that made them must not be repeated.
type Writes struct {
	outer *Writes
	count atomic.Int32
}

type writesKey struct{}

// WatchWrites returns a context whose writes are counted, as well as by any
// watch that ctx has already.
func WatchWrites(ctx context.Context) (context.Context, *Writes) {
	outer, _ := ctx.Value(writesKey{}).(*Writes)
	w := &Writes{outer: outer}
	return context.WithValue(ctx, writesKey{}, w), w
}

// CountWrite adds 1 for an attempt that starts, or -1 for one that had no effect.
func CountWrite(ctx context.Context, n int32) {
	for w, _ := ctx.Value(writesKey{}).(*Writes); w != nil; w = w.outer {
		w.count.Add(n)
	}
}

// Any reports whether a write may have taken effect. A nil Writes has none.
func (w *Writes) Any() bool { return w != nil && w.count.Load() > 0 }

// A Request records that a call made for it has given up retrying.
type Request struct {
	// Outer is told too, as when one protected handler wraps another.
	Outer  *Request
	GaveUp atomic.Bool
}

type requestKey struct{}

// WithRequest returns a context whose calls are made for r.
func WithRequest(ctx context.Context, r *Request) context.Context {
	return context.WithValue(ctx, requestKey{}, r)
}

// RequestOf returns the request that ctx's calls are made for, or nil.
func RequestOf(ctx context.Context) *Request {
	r, _ := ctx.Value(requestKey{}).(*Request)
	return r
}

// Unrepeatable is embedded in a policy that runs NotIdempotent itself. The policies
// before it then know that the call cannot be repeated, and it can still ask
// whether one of them has declared that too.
type Unrepeatable struct{}

func (Unrepeatable) unrepeatable() {}

// IsUnrepeatable reports whether policy embeds [Unrepeatable].
func IsUnrepeatable(policy any) bool {
	_, ok := policy.(interface{ unrepeatable() })
	return ok
}
