package bulkhead

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// permits hands out a bulkhead's permits, and queues the calls that find none.
//
// Two limits apply. The ceiling bounds the permits that are held. In an adaptive
// bulkhead the controller also bounds the calls that are running, which leaves
// out those that have returned and only keep a permit, as under Hold.
type permits struct {
	config atomic.Pointer[config] // written under mu
	held   atomic.Int64

	mu       sync.Mutex
	queue    queue
	adaptive *adaptive // nil in a fixed bulkhead
}

// A permit is a call's admission. It is zero in a fixed bulkhead.
type permit struct {
	from   *adaptive
	ticket ticket
}

// configure puts c in force. Permits that are held, and waiters, stay.
func (p *permits) configure(c *config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !c.adaptive:
		p.adaptive = nil
	case p.adaptive == nil:
		p.adaptive = newAdaptive()
	}
	if p.adaptive != nil {
		p.adaptive.ceiling = c.maxConcurrent
	}
	p.config.Store(c)
	p.serve()
}

// tryAcquire returns a permit if there is room and nobody is waiting for it.
func (p *permits) tryAcquire(c *config) (_ permit, ok bool) {
	if p.queue.len() > 0 {
		return permit{}, false
	}
	if !c.adaptive {
		return permit{}, p.hold(c)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.grant()
}

// hold counts one more permit as held, unless the ceiling is reached.
func (p *permits) hold(c *config) bool {
	for {
		n := p.held.Load()
		if n >= int64(c.maxConcurrent) {
			return false
		}
		if p.held.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// grant returns a permit if both limits have room. The caller holds mu.
func (p *permits) grant() (_ permit, ok bool) {
	a := p.adaptive
	if a == nil {
		return permit{}, p.hold(p.config.Load())
	}
	if !a.hasRoom() || !p.hold(p.config.Load()) {
		return permit{}, false
	}
	return permit{a, a.admit(a.clock())}, true
}

// serve gives waiters whatever room there is. The caller holds mu.
func (p *permits) serve() {
	for p.queue.len() > 0 {
		granted, ok := p.grant()
		if !ok {
			return
		}
		w := p.queue.first(p.newestFirst())
		w.permit = granted
		p.queue.remove(w)
	}
}

func (p *permits) newestFirst() bool { return p.adaptive != nil && p.adaptive.newestFirst() }

// wait queues a call, and returns a permit or the reason for none. Patience is how
// long the settings let it wait, and most is the part of that which it can spare.
func (p *permits) wait(ctx context.Context, patience, most time.Duration) (permit, reason) {
	if most == 0 {
		return p.refuseAtOnce()
	}
	w := &waiter{priority: priorityOf(ctx), patience: patience, done: make(chan struct{})}
	if fair := p.join(w); fair > 0 {
		timer := time.NewTimer(min(most, fair))
		defer timer.Stop()
		select {
		case <-w.done:
		case <-timer.C:
			p.leave(w, true)
		case <-ctx.Done():
			p.leave(w, false)
		}
	}
	return w.permit, w.refused
}

// refuseAtOnce turns away a call that may not wait. A fixed bulkhead takes no lock for that.
func (p *permits) refuseAtOnce() (permit, reason) {
	if p.config.Load().adaptive {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.noteRefusal()
	}
	return permit{}, reasonFull
}

// join queues w, and returns how long it may wait, or 0 if it has its answer.
func (p *permits) join(w *waiter) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Queue first and look for room second. release, which takes no lock, works
	// in the other order, so at least one of the two sees the other's change.
	p.queue.push(w)
	p.serve()
	if w.place != nil && p.queue.len() > p.config.Load().maxQueue {
		p.refuse(cmp.Or(p.queue.lastBelow(w.priority, p.newestFirst()), w), reasonQueueFull)
	}
	switch {
	case w.place == nil:
		return 0
	case p.adaptive != nil: // it is fair by serving the newest first
		return w.patience
	}
	return p.queue.lane(w.priority).crowd.join(time.Now(), w.patience)
}

// leave ends w's wait, unless it was answered in the meantime.
func (p *permits) leave(w *waiter, outOfTime bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.place == nil {
		return
	}
	if outOfTime {
		p.queue.lane(w.priority).crowd.giveUp(time.Now(), w.patience)
	}
	p.refuse(w, reasonWaitExceeded)
}

// refuse turns w away. The caller holds mu.
func (p *permits) refuse(w *waiter, why reason) {
	w.refused = why
	p.queue.remove(w)
	p.noteRefusal()
}

func (p *permits) noteRefusal() {
	if a := p.adaptive; a != nil {
		a.refuse(a.clock())
		p.serve()
	}
}

// finish tells the controller how a call ended, and returns the change of limit
// to report, if any. The permit stays held until release.
func (p *permits) finish(ctx context.Context, granted permit, how ending) (change, bool) {
	a := granted.from
	var budget time.Duration
	if deadline, ok := ctx.Deadline(); ok {
		budget = deadline.Sub(a.origin) - granted.ticket.start
	}
	now := a.clock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if a != p.adaptive { // reconfigured since
		return change{}, false
	}
	a.finish(now, granted.ticket, how, budget)
	p.serve()
	return a.news()
}

func (p *permits) release() {
	p.held.Add(-1)
	if p.queue.len() > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.serve()
	}
}

// snapshot returns a copy of the controller as it is now, if there is one.
func (p *permits) snapshot() (_ controller, ok bool) {
	if !p.config.Load().adaptive { // a fixed bulkhead rejects without the lock
		return controller{}, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.adaptive
	if a == nil {
		return controller{}, false
	}
	a.advance(a.clock())
	p.serve()
	return a.controller, true
}

// waiting takes the lock, because join briefly queues a call that it may refuse.
func (p *permits) waiting() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.len()
}
