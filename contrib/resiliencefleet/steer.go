package resiliencefleet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
)

// steering makes a Breaker's machine safe for concurrent use.
type steering struct {
	// Calls use these without the lock.
	role       atomic.Int32 // the machine's
	answeredIn atomic.Int64 // Fleet.polls when a call last got an answer
	quietIn    atomic.Int64 // and when an answer last came after a lull
	probes     atomic.Int32 // in flight under the lease

	mu      sync.Mutex
	machine machine
	// Directives run users' callbacks, so they are queued under mu, and carried
	// out in that order after it is released.
	directives []directive
	obeying    bool
}

func (b *Breaker) currentRole() role { return role(b.role.Load()) }

func (b *Breaker) entry(now time.Time) entry { return b.fleet.board.get(circuitField+b.key, now) }

// step is the only place where the machine changes. It returns what is to be
// sent to the store, and does the rest itself.
func (b *Breaker) step(in input) change {
	b.mu.Lock()
	now := time.Now()
	if read, ok := in.(boardRead); ok { // under the lock, so that entries arrive in order
		read.entry = b.entry(now)
		in = read
	}
	var do effect
	b.machine, do = b.machine.step(now, in)
	if r := b.machine.role; role(b.role.Swap(int32(r))) != r {
		b.fleet.engaged.put(b, r != independent)
	}
	if do.direct.verb != 0 {
		b.directives = append(b.directives, do.direct)
	}
	pending := len(b.directives) > 0
	b.mu.Unlock()

	if do.enqueue {
		b.fleet.enqueue(b)
	}
	for pending && b.obeyNext() {
	}
	return do.send
}

// obeyNext carries out the oldest directive. It returns false if there is none, or
// if a goroutine is already doing so, maybe this one further up its stack.
func (b *Breaker) obeyNext() bool {
	b.mu.Lock()
	if b.obeying || len(b.directives) == 0 {
		b.mu.Unlock()
		return false
	}
	d := b.directives[0]
	b.directives, b.obeying = b.directives[1:], true
	b.mu.Unlock()
	defer func() { b.mu.Lock(); b.obeying = false; b.mu.Unlock() }()

	switch d.verb {
	case trip:
		b.local.Trip(d.span)
	case reset:
		b.local.Reset()
	case forceOpen:
		_ = b.local.ForceOpenFor(d.span) // an error means that it has already ended
	case forceClosed:
		_ = b.local.ForceClosedFor(d.span)
	}
	return true
}

func (b *Breaker) follow() {
	b.step(boardRead{
		local: b.local.Snapshot(), shadow: b.local.Shadow(), probing: b.probes.Load() > 0,
		poll: b.fleet.polls.Load(), answeredIn: b.answeredIn.Load(), quietIn: b.quietIn.Load(),
	})
}

// noteAnswer writes at most once a poll, so that calls do not contend.
func (b *Breaker) noteAnswer() {
	poll := b.fleet.polls.Load()
	if b.answeredIn.Load() == poll {
		return
	}
	if gap := poll - b.answeredIn.Swap(poll); gap > 1 && gap <= quietPolls {
		b.quietIn.Store(poll)
	}
}

// claim asks for the lease if it is this follower's turn, and waits for the answer.
func (b *Breaker) claim(ctx context.Context) {
	if b.fleet.contact.Load().err != nil || ctx.Err() != nil || chaos.Rehearsing() {
		return
	}
	if c := b.step(callArrived{}); c.action != "" {
		defer b.step(claimEnded{})
		_ = b.fleet.change(ctx, b.key, c) // if it fails, the call is rejected as it would have been
	}
}

func (b *Breaker) post() error {
	c := b.step(postDue{closed: b.local.State() == circuit.Closed})
	if c.action == "" {
		return nil
	}
	err := b.fleet.change(b.fleet.ctx, b.key, c)
	if err == nil {
		b.step(posted{})
	}
	return err
}
