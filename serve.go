package resilience

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience/internal/nested"
)

// defaultComeBack is for rejections that cannot know, such as a bulkhead's.
// With no hint at all, clients either come back at once or never.
const defaultComeBack = time.Second

var errNoReturn = errors.New("resilience: the handler did not return")

// Serve is [Execute] for a server's adapter. The handler runs at most once,
// whatever the policies are: it is neither hedged nor retried, and a policy that
// runs it again gets the first result. Its context can be given to [GaveUp].
//
// If the handler did not run, it never will, and comeBack is how long the client
// should wait before it tries again: the time that the error's method
// RetryAfter() (time.Duration, bool) gives, or its [Verdict.After], or else a
// second. If the handler ran, comeBack is 0.
func Serve[T any](ctx context.Context, handler func(context.Context) (T, error), policies ...Policy) (v T, comeBack time.Duration, err error) {
	once := newRunOnce(handler)
	v, err = execute(ctx, once.attempt, nil, serverPolicies(policies))
	return v, once.close(err), err
}

// handlerVerdicts keeps the default verdicts. Listing it exempts a handler from
// the rule that makes an unanswered write unknown, which is for clients.
var handlerVerdicts = new(proposer)

func serverPolicies(policies []Policy) []Policy {
	return slices.Concat([]Policy{NotIdempotent(), handlerVerdicts}, policies, []Policy{NeverRetry()})
}

// A runOnce gives every attempt the result of one run of a handler.
type runOnce[T any] struct {
	handler func(context.Context) (T, error)
	taken   atomic.Bool // by the first attempt, or by close
	running sync.WaitGroup
	value   T
	err     error
	request nested.Request
}

func newRunOnce[T any](handler func(context.Context) (T, error)) *runOnce[T] {
	o := &runOnce[T]{handler: handler, err: errNoReturn}
	o.running.Add(1)
	return o
}

func (o *runOnce[T]) attempt(ctx context.Context) (T, error) {
	if o.taken.CompareAndSwap(false, true) {
		defer o.running.Done()
		o.request.Outer = nested.RequestOf(ctx)
		o.value, o.err = o.handler(nested.WithRequest(ctx, &o.request))
	} else {
		o.running.Wait()
	}
	return o.value, o.err
}

// close returns 0 if the handler has started. Otherwise it returns when to come
// back after err, and keeps an abandoned attempt from starting the handler late.
func (o *runOnce[T]) close(err error) (comeBack time.Duration) {
	if !o.taken.CompareAndSwap(false, true) {
		return 0
	}
	o.running.Done()
	var knows interface{ RetryAfter() (time.Duration, bool) }
	if errors.As(err, &knows) {
		if wait, ok := knows.RetryAfter(); ok && wait > 0 {
			return wait
		}
	}
	if wait := VerdictOf(err).After; wait > 0 {
		return wait
	}
	return defaultComeBack
}

// GiveUp records that a call made with ctx has stopped retrying a failure, or
// was told by its dependency not to retry. If ctx is a handler's, under [Serve]
// or [ServeStream], and the handler then fails, its server can tell the client
// not to retry either. That keeps retries from multiplying across services.
//
// With any other context it does nothing. Package retry and the clients call it
// themselves; call it from a retry loop of your own, or after an SDK's.
func GiveUp(ctx context.Context) {
	for r := nested.RequestOf(ctx); r != nil; r = r.Outer {
		r.GaveUp.Store(true)
	}
}

// GaveUp reports whether [GiveUp] was called for the request that ctx serves.
func GaveUp(ctx context.Context) bool {
	r := nested.RequestOf(ctx)
	return r != nil && r.GaveUp.Load()
}
