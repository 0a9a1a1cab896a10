// Package ratelimit keeps calls within a quota, with a token bucket.
//
// The bucket starts full, and each call takes a token, or as many as
// [Limiter.Weigh] says; [Limiter.Settle] corrects a weight that was a guess. With
// too few left a call waits its turn, first come first served, but not for long:
// by default a second, or a quarter of the time left to its deadline if that is
// less. If its tokens would come later than that it is rejected at once, with a
// [*LimitedError] that says when to come back. A call that is cancelled while it
// waits uses no token, and those behind it move up.
//
// List it after a retry or a hedge, so that each attempt takes a token, as the
// dependency counts them. A rejection says nothing about the dependency: it is
// not retried, and opens no breaker. Nor does a call that timed out only because
// it had waited here. With [WithPause], one answer that says Retry-After holds
// back every call.
//
// The bucket is in memory: replicas that share a quota must each take a part of
// it, or use the module contrib/resiliencefleet. A keyed set that is full evicts
// a limiter whose bucket has not refilled only when no other key can go, and
// that key's next call then finds a full bucket.
//
// It limits rate, not concurrency: when a dependency slows down, calls pile up
// at the same rate. For that use package bulkhead.
package ratelimit
