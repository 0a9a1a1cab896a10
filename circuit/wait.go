package circuit

import (
	"container/list"
	"context"
	"time"
)

// Wait blocks until a call would be admitted, or returns ctx's error. A consumer
// calls it before taking a message, to pause during an outage. It reserves
// nothing: another call may take the place, and this one is then rejected.
func (b *Breaker) Wait(ctx context.Context) error {
	if b.err != nil {
		return b.err
	}
	if err := ctx.Err(); err != nil || gate(b.gate.Load())&gateClosed != 0 {
		return err
	}
	// Waiters stand in line, and news wakes only the first, which wakes the
	// next as it leaves. Waking them all for each result would be quadratic.
	b.mu.Lock()
	place := b.waiters.PushBack(nil)
	b.mu.Unlock()
	defer b.leave(place)
	for b.pause(ctx, place) {
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// pause reports whether calls are blocked, and if so first sleeps until that may
// have changed.
func (b *Breaker) pause(ctx context.Context, place *list.Element) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wait, blocked := b.machine.blocked(b.lock())
	blocked = blocked && !b.machine.shadow
	first := place == b.waiters.Front()
	place.Value = cancel
	if len(b.machine.pending)+len(b.machine.streams) > 0 {
		wait = min(wait, minProof) // a call in flight may count as a success by then
	}
	b.unlock()
	switch {
	case !blocked:
	case wait == 0:
		<-ctx.Done()
	case first:
		_ = b.clock.Sleep(ctx, wait) // cut short or not, Wait looks again
	default:
		_ = b.clock.Sleep(ctx, max(wait, time.Second)) // the one ahead wakes it; this is only a backstop
	}
	return blocked
}

func (s *shell) leave(place *list.Element) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := place == s.waiters.Front()
	if s.waiters.Remove(place); first {
		s.wake()
	}
}

// wake makes the first waiter look again. The lock is held.
func (s *shell) wake() {
	if first := s.waiters.Front(); first != nil {
		if cancel, ok := first.Value.(context.CancelFunc); ok {
			cancel()
		}
	}
}
