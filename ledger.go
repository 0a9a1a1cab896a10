package resilience

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

// An attempt is one value that the function, or a policy, produced.
type attempt struct {
	value any   // a *T
	task  *task // under Hold, its entry in the ledger, which keeps its context and permits
}

// A ledger tracks what is still alive after a policy's Run has returned: a held
// value, an abandoned function or the loser of a Race. Permits are released only
// when those have finished. docs/architecture.md follows one through a call.
type ledger struct {
	discarder discarder     // nil unless the call is a Hold
	begun     atomic.Uint64 // tasks so far; written under mu

	mu    sync.Mutex
	top   taskList // the unfinished tasks that are in no branch
	swept bool     // the call has ended

	// Room for the usual Hold, so that it allocates nothing more: one attempt,
	// under a timeout, a bulkhead and a keyed set.
	firstTask   task
	firstTaken  atomic.Bool
	firstLeases [usualLeases]lease
	leasesTaken int // guarded by mu
}

const usualLeases = 3

// A discarder is given the attempts whose values the caller of Hold will not get.
type discarder interface{ discard(*attempt) }

// A typedLedger is the ledger of a Hold, with its discard function.
type typedLedger[T any] struct {
	ledger
	fn func(T) // may be nil
}

func newHoldLedger[T any](discard func(T)) *ledger {
	l := &typedLedger[T]{fn: discard}
	l.discarder = l
	return &l.ledger
}

func (l *typedLedger[T]) discard(a *attempt) {
	if v, _ := a.value.(*T); l.fn != nil && !reflect.ValueOf(v).Elem().IsZero() {
		l.fn(*v)
	}
}

// A task is a goroutine that is running, or an attempt that Hold may yet return.
// Unfinished tasks form a tree: a branch of a Race lists those begun on it, and
// finishes only after they have.
type task struct {
	ledger *ledger
	number uint64 // from ledger.begun

	// Guarded by ledger.mu.
	list         *taskList // the list that it is in; nil once finished
	older, newer *task
	children     taskList
	leases       []*lease
	room         [usualLeases]*lease // backs leases

	attempt *attempt // nil for a goroutine
	ctx     context.Context
	flow    stopper     // the *Flow of an attempt under Open or Stream
	claimed atomic.Bool // set by whoever takes the attempt: the caller of Hold, or discard
}

// A stopper is a stream, or its source.
type stopper interface{ stop() }

// A taskList is linked from its newest task back.
type taskList struct{ newest *task }

// A lease is a policy's release function, waiting for tasks to finish.
type lease struct {
	release func()
	tasks   int
}

func (l *ledger) newTask() *task {
	if l.firstTaken.CompareAndSwap(false, true) {
		return &l.firstTask
	}
	return new(task)
}

// newLease returns an unused lease. The caller holds l.mu.
func (l *ledger) newLease() *lease {
	if l.leasesTaken == usualLeases {
		return new(lease)
	}
	l.leasesTaken++
	return &l.firstLeases[l.leasesTaken-1]
}

func (l *ledger) keep(ctx context.Context, branch *task, a *attempt) {
	if l.discarder == nil {
		return
	}
	a.task = l.newTask()
	a.task.attempt, a.task.ctx = a, ctx
	if swept := l.add(a.task, branch); swept {
		a.task.discard()
	}
}

func (l *ledger) tasksOf(branch *task) *taskList {
	if branch == nil {
		return &l.top
	}
	return &branch.children
}

func (l *ledger) add(t, branch *task) (swept bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t.ledger, t.number, t.leases = l, l.begun.Add(1), t.room[:0]
	t.list = l.tasksOf(branch)
	if t.older, t.list.newest = t.list.newest, t; t.older != nil {
		t.older.newer = t
	}
	return l.swept
}

// postpone arranges for release to run when the tasks begun inside a RunHolding
// have finished. Those are the tasks on its branch with a number above since. It
// returns false, and arranges nothing, if none is unfinished.
func (l *ledger) postpone(release func(), branch *task, since uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	var h *lease
	for t := l.tasksOf(branch).newest; t != nil && t.number > since; t = t.older {
		if h == nil {
			h = l.newLease()
			h.release = release
		}
		h.tasks++
		t.leases = append(t.leases, h)
	}
	return h != nil
}

// sweep ends a Hold. It discards every unclaimed attempt other than except. An
// attempt that ends later is discarded at once, by keep.
func (l *ledger) sweep(except *attempt) {
	l.mu.Lock()
	l.swept = true
	unwanted := l.top.unclaimed(nil, except)
	l.mu.Unlock()
	slices.Reverse(unwanted) // not slices.Backward, with which a defer allocates
	for _, t := range unwanted {
		defer t.discard() // deferred, so that each runs even if another panics
	}
}

// unclaimed appends to found the unclaimed attempts in the list and below it,
// newest first.
func (list taskList) unclaimed(found []*task, except *attempt) []*task {
	for t := list.newest; t != nil; t = t.older {
		if t.attempt != nil && t.attempt != except && !t.claimed.Load() {
			found = append(found, t)
		}
		found = t.children.unclaimed(found, except)
	}
	return found
}

func (t *task) claim() bool { return t.claimed.CompareAndSwap(false, true) }

// discard gives the value to Hold's discard function, and only then releases the
// attempt's context: draining a response body needs it.
func (t *task) discard() {
	if t.claim() {
		defer t.finish()
		t.ledger.discarder.discard(t.attempt)
	}
}

// finish runs the release functions for which t is the last task, innermost first,
// and then takes t out of the ledger. A second call does nothing.
func (t *task) finish() {
	if release := t.nextRelease(); release != nil {
		defer t.finish() // deferred, so that the rest run even if this one panics
		release()
	}
}

// nextRelease leaves t's leases one at a time. So until a release has returned,
// such as one that stops a stream, those further out still wait for t.
func (t *task) nextRelease() func() {
	t.ledger.mu.Lock()
	defer t.ledger.mu.Unlock()
	for len(t.leases) > 0 {
		l := t.leases[0]
		t.leases = t.leases[1:]
		if l.tasks--; l.tasks == 0 {
			return l.release
		}
	}
	t.unlink()
	return nil
}

func (t *task) unlink() {
	if t.list == nil {
		return
	}
	if t.older != nil {
		t.older.newer = t.newer
	}
	if t.newer != nil {
		t.newer.older = t.older
	} else {
		t.list.newest = t.older
	}
	t.list, t.older, t.newer = nil, nil, nil
}
