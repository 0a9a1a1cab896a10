package resilience

import (
	"context"
	"fmt"
	"sync/atomic"
)

// WithAbandon returns n changed so that the function runs on a goroutine of its
// own, and is no longer waited for once ctx is done. Every policy then sees a
// failed attempt at once. What they hold through [Next.RunHolding] stays held
// until the function really returns, and its late result is discarded.
//
// The error matches [ErrOutcomeUnknown] if the call is [NotIdempotent], or the
// function has made a call that is.
func (n Next) WithAbandon(ctx context.Context) Next {
	n = n.enter()
	n.scope.abandon = ctx
	return n
}

// nestedWrites tells an attempt that may be abandoned of the NotIdempotent calls
// made inside it. Their own errors would come too late to stop a retry.
type nestedWrites struct {
	outer *nestedWrites
	seen  atomic.Bool
}

type watchKey struct{}

func enclosingWatch(ctx context.Context) *nestedWrites {
	w, _ := ctx.Value(watchKey{}).(*nestedWrites)
	return w
}

// invokeOrAbandon returns a nil attempt if it gave up waiting.
func (n Next) invokeOrAbandon(ctx context.Context) (*attempt, error) {
	running := n.beginGoroutine()
	watch := &nestedWrites{outer: enclosingWatch(ctx)}
	// Unbuffered, so that exactly one side ends up owning the result.
	ended, gone := make(chan ending), make(chan struct{})
	var r Result
	go guard(func() { r.attempt, r.Err = n.call.typed.invoke(context.WithValue(ctx, watchKey{}, watch)) }, func(p *PanicError) {
		select {
		case ended <- ending{r, p}:
		case <-gone:
			n.cleanUpLate(ctx, p, func() {
				defer running.finish()
				if discard := running.ledger.discard; discard != nil && r.attempt != nil {
					discard(r.attempt)
				}
			})
		}
	})

	limit := n.scope.abandon
	select {
	case e := <-ended:
		running.finish()
		r := e.resume()
		n.keep(ctx, r.attempt)
		return r.attempt, r.Err
	case <-limit.Done():
		close(gone)
	}
	// Cause waits until the contexts derived from limit are done too, which
	// the policies further in are about to ask.
	_ = context.Cause(limit)
	err := fmt.Errorf("resilience: attempt abandoned: %w", limit.Err())
	if n.call.notIdempotent.Load() || watch.seen.Load() {
		err = fmt.Errorf("%w: attempt abandoned: %w", ErrOutcomeUnknown, limit.Err())
	}
	return nil, wrapper{err}
}
