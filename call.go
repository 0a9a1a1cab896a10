package resilience

import (
	"context"
	"sync/atomic"
)

// A call is the state of one Execute. It is the only allocation that a plain
// call makes, and its size shows in the benchmarks.
type call struct {
	ctx           context.Context // the caller's
	typed         typed
	ledger        atomic.Pointer[ledger] // nil until the call holds a value or starts a goroutine
	first         attempt                // so that the first attempt needs no allocation
	states        atomic.Pointer[callState]
	started       atomic.Bool // the function has been called, so first is taken
	notIdempotent atomic.Bool
}

// typed is the part of a call that knows T, so that no policy has to.
type typed interface {
	invoke(ctx context.Context) (*attempt, error)
	// blank returns an attempt that holds the zero T.
	blank() *attempt
}

type typedCall[T any] struct {
	call
	fn    func(context.Context) (T, error)
	do    func(context.Context) error
	value T // of the first attempt
}

func (c *typedCall[T]) invoke(ctx context.Context) (a *attempt, err error) {
	v := &c.value
	if c.started.CompareAndSwap(false, true) {
		a = &c.first
		a.value = v
	} else {
		a, v = newAttempt[T]()
	}
	if c.fn == nil {
		return a, c.do(ctx)
	}
	*v, err = c.fn(ctx)
	return a, err
}

func (*typedCall[T]) blank() *attempt {
	a, _ := newAttempt[T]()
	return a
}

func newAttempt[T any]() (*attempt, *T) {
	both := new(struct {
		attempt attempt
		value   T
	})
	both.attempt.value = &both.value
	return &both.attempt, &both.value
}

// beginGoroutine records a goroutine that is about to start from branch.
func (c *call) beginGoroutine(branch *task) *task {
	if c.ledger.Load() == nil {
		c.ledger.CompareAndSwap(nil, new(ledger))
	}
	l := c.ledger.Load()
	t := l.newTask()
	l.add(t, branch)
	return t
}

// keep records an attempt if the call is a Hold.
func (c *call) keep(ctx context.Context, branch *task, a *attempt) {
	if l := c.ledger.Load(); l != nil {
		l.keep(ctx, branch, a)
	}
}

// discardUnkept gives Hold's discard function an attempt that no policy saw.
func (c *call) discardUnkept(a *attempt) {
	if l := c.ledger.Load(); a != nil && l != nil && l.discarder != nil {
		l.discarder.discard(a)
	}
}

// A callState is what one policy keeps for one call. A call has a list of them.
type callState struct {
	owner, value any
	older        *callState
}
