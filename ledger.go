package resilience

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// A ledger tracks what outlives the Run that started it, so that permits are
// held exactly as long as they are needed, whatever a policy forgets.
type ledger struct {
	discard func(*attempt) // nil unless the call is a Hold
	begun   atomic.Uint64  // tasks so far; written under mu

	mu    sync.Mutex
	live  []*task
	room  [1]*task // for live
	swept bool     // the call has ended
}

// A task is a goroutine that is running, or an attempt that Hold may yet return.
type task struct {
	ledger *ledger
	number uint64
	branch *task    // where it was begun
	holds  []*hold  // guarded by ledger.mu
	room   [2]*hold // for holds: a timeout's and a bulkhead's

	attempt *attempt // nil for a goroutine
	ctx     context.Context
	claimed atomic.Bool // by the caller, or for discarding
}

// A hold is a policy's release function, waiting for tasks to finish.
type hold struct {
	release func()
	tasks   int
}

// beginGoroutine records a goroutine that n is about to start.
func (n Next) beginGoroutine() *task {
	if n.call.ledger.Load() == nil {
		n.call.ledger.CompareAndSwap(nil, new(ledger))
	}
	t := &task{branch: n.scope.branch}
	n.call.ledger.Load().add(t)
	return t
}

// keep records an attempt if the call is a Hold.
func (n Next) keep(ctx context.Context, a *attempt) {
	if n.call.ledger.Load() != nil {
		n.keepHeld(ctx, a) // apart, so that keep is inlined
	}
}

func (n Next) keepHeld(ctx context.Context, a *attempt) {
	l := n.call.ledger.Load()
	if l.discard == nil {
		return
	}
	a.task = &task{branch: n.scope.branch, attempt: a, ctx: ctx}
	if swept := l.add(a.task); swept {
		a.task.discard()
	}
}

func (l *ledger) add(t *task) (swept bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t.ledger, t.number = l, l.begun.Add(1)
	if l.live == nil {
		l.live = l.room[:0]
	}
	l.live, t.holds = append(l.live, t), t.room[:0]
	return l.swept
}

// attach makes release wait for the live tasks that branch began after the
// first since, and reports whether there are any. Tasks of branches further in
// are covered too: a branch's own task lasts as long as they do.
func (l *ledger) attach(release func(), branch *task, since uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	var h *hold
	for _, t := range l.live {
		if t.number > since && t.branch == branch {
			if h == nil {
				h = &hold{release: release}
			}
			h.tasks++
			t.holds = append(t.holds, h)
		}
	}
	return h != nil
}

// sweep discards every unclaimed attempt but one, and those that end later.
func (l *ledger) sweep(except *attempt) {
	l.mu.Lock()
	l.swept = true
	for _, t := range l.live {
		if t.attempt != nil && t.attempt != except && !t.claimed.Load() {
			defer t.discard() // after the unlock, and even if another panics
		}
	}
	l.mu.Unlock()
}

func (t *task) claim() bool { return t.claimed.CompareAndSwap(false, true) }

// discard hands over the value before it releases the context, which draining
// a response body still needs.
func (t *task) discard() {
	if t.claim() {
		defer t.finish()
		t.ledger.discard(t.attempt)
	}
}

// finish runs the releases that waited only for t, innermost first. A second
// call does nothing.
func (t *task) finish() {
	l := t.ledger
	l.mu.Lock()
	if i := slices.Index(l.live, t); i >= 0 {
		l.live = slices.Delete(l.live, i, i+1)
	}
	due := slices.DeleteFunc(t.holds, func(h *hold) bool { h.tasks--; return h.tasks > 0 })
	t.holds = nil
	l.mu.Unlock()
	releaseAll(due)
}

// releaseAll goes on even if a release panics.
func releaseAll(holds []*hold) {
	if len(holds) > 0 {
		defer releaseAll(holds[1:])
		holds[0].release()
	}
}
