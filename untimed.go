package resilience

import (
	"context"
	"sync"
	"time"
)

// An untimed context is the parent of a stream's. It has the attempt's values and
// the caller's deadline, since gRPC sends a deadline to the server and a stream
// must outlive the attempt's. It ends only when told to.
//
// Cancelling an ordinary context would not do: it and those derived from it would
// report Canceled, and a nested call would take a timeout for a caller who left.
type untimed struct {
	context.Context // has the values and, once ended, the cause
	setCause        context.CancelCauseFunc
	caller          context.Context

	once      sync.Once
	done      chan struct{}
	err       error  // set before done is closed
	endChild  func() // with err and the cause
	freeChild context.CancelFunc
}

// newUntimed returns the context and its only child, which is the one to use.
func newUntimed(attempt, caller context.Context) (u *untimed, child context.Context) {
	u = &untimed{caller: caller, done: make(chan struct{})}
	u.Context, u.setCause = context.WithCancelCause(context.WithoutCancel(attempt))
	child, u.freeChild = context.WithCancel(u)
	return u, child
}

func (u *untimed) Deadline() (time.Time, bool) { return u.caller.Deadline() }
func (u *untimed) Done() <-chan struct{}       { return u.done }

func (u *untimed) Err() error {
	select {
	case <-u.done:
		return u.err
	default:
		return nil
	}
}

// AfterFunc is how package context has the child end, with no goroutine to watch u.
func (u *untimed) AfterFunc(endChild func()) (stop func() bool) {
	u.endChild = endChild
	return func() bool { return false }
}

// end ends u and its child before it returns. Only the first call counts.
func (u *untimed) end(err, cause error) {
	u.once.Do(func() {
		u.err = err
		u.setCause(cause)
		close(u.done)
		u.endChild()
		u.freeChild()
	})
}

// endIfDone ends u for the same reason as ctx, if that has ended.
func (u *untimed) endIfDone(ctx context.Context) {
	if err := ctx.Err(); err != nil {
		u.end(err, context.Cause(ctx))
	}
}

// follow has u end with ctx, until stop is called.
func (u *untimed) follow(ctx context.Context) (stop func() bool) {
	u.endIfDone(ctx)
	return context.AfterFunc(ctx, func() { u.endIfDone(ctx) })
}
