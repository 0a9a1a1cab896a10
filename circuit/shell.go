package circuit

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/timeline"
)

// A gate is one word that sums up the machine, so that a healthy breaker admits
// calls and takes their successes without its lock. From the low bits up, it has
// flags, a count of successes that are not yet in the window, and the period.
type gate uint64

const (
	gateClosed   gate = 1 << iota // the state is Closed
	gateAdmits                    // a call is admitted without the lock
	gateIdle                      // a success changes nothing
	gateCounting                  // a quick success only adds to the gate's count
	gateBucketed                  // that count is for the shell's bucket only

	countShift       = 16
	periodShift      = 32
	countMask   gate = 1<<periodShift - 1<<countShift
)

func (g gate) period() uint32 { return uint32(g >> periodShift) }

// A refusal is a rejection that later calls can share, which spares them the
// lock and an allocation. Its RetryAfter is at most refusalLife too long.
type refusal struct {
	err         OpenError
	from, until time.Duration // since the shell's epoch
}

const refusalLife = time.Millisecond // the precision that RetryAfter promises

// A shell makes the machine safe for concurrent use.
type shell struct {
	gate                    atomic.Uint64
	refusal                 atomic.Pointer[refusal] // nil if the machine may have changed since
	rules                   atomic.Pointer[rules]   // the machine's
	bucketFrom, bucketUntil atomic.Int64            // a time window's current bucket, since the epoch

	clock     clock.Clock
	onChange  []func(from, to State)
	err       error // bad options; the gate then admits nothing
	epoch     time.Time
	realClock bool

	mu         sync.Mutex
	machine    *machine
	time       timeline.Timeline
	waiters    list.List // of context.CancelFunc, one for each call of Wait
	unreported []change  // for onChange
	reporting  bool
}

// elapsed is a cheap reading of the clock: time.Since skips the wall clock. It
// may be negative, and is only compared with others.
func (s *shell) elapsed() time.Duration {
	if s.realClock {
		return time.Since(s.epoch)
	}
	return s.clock.Now().Sub(s.epoch)
}

// sinceEpoch converts the machine's time to that of elapsed. The lock is held.
func (s *shell) sinceEpoch(t time.Time) time.Duration { return s.time.Clock(t).Sub(s.epoch) }

// countSuccess takes an unlisted call's quick success without the lock, if it can.
func (s *shell) countSuccess(t ticket) bool {
	if gate(s.gate.Load())&gateBucketed != 0 {
		if now := int64(s.elapsed()); now >= s.bucketUntil.Load() || now < s.bucketFrom.Load() {
			return false
		}
	}
	for {
		g := gate(s.gate.Load())
		if g&gateCounting == 0 || g.period() != t.period || g&countMask == countMask {
			return g&gateIdle != 0
		}
		if s.gate.CompareAndSwap(uint64(g), uint64(g+1<<countShift)) {
			return true
		}
	}
}

// refused returns the latest rejection if it still holds, or else nil.
func (s *shell) refused() *OpenError {
	if r := s.refusal.Load(); r != nil {
		if now := s.elapsed(); now >= r.from && now < r.until {
			return &r.err
		}
	}
	return nil
}

// refuse returns the error for a call that is blocked for wait, or for ever if
// wait is 0. The lock is held.
func (s *shell) refuse(now time.Time, wait time.Duration) *OpenError {
	r := &refusal{err: s.machine.rejection(now, wait), from: s.sinceEpoch(now)}
	if r.until = r.from + refusalLife; wait > 0 {
		r.until = r.from + min(wait, refusalLife)
	}
	// Another clock may step back, and the timeline must first see how far it got.
	if s.realClock {
		s.refusal.Store(r)
	}
	return &r.err
}

// lock brings the machine up to date, and returns the time to give it.
func (s *shell) lock() time.Time {
	reading := s.time.Read(s.clock)
	s.mu.Lock()
	s.refusal.Store(nil)
	g := gate(s.gate.And(^uint64(gateIdle | gateCounting | countMask)))
	s.machine.window.add(0, int(g&countMask>>countShift))
	now := s.time.Advance(reading)
	s.machine.advance(now)
	return now
}

// unlock publishes the machine's state. Its changes stay queued, so that methods
// which only read never run users' callbacks.
func (s *shell) unlock() {
	if w, ok := s.machine.window.(*timeWindow); ok {
		from, until := w.Span()
		s.bucketFrom.Store(int64(s.sinceEpoch(from)))
		s.bucketUntil.Store(int64(s.sinceEpoch(until)))
	}
	s.gate.Store(uint64(s.summary()))
	s.mu.Unlock()
}

// commit is unlock for a step that may let waiters go. It returns the changes of
// state, which the caller must announce.
func (s *shell) commit() []change {
	defer s.unlock()
	changes := s.machine.changes
	s.machine.changes = nil
	for _, c := range changes {
		if c.from != c.to {
			s.unreported = append(s.unreported, c)
		}
	}
	s.wake()
	return changes
}

func (s *shell) summary() gate {
	m := s.machine
	g := gate(m.period) << periodShift
	if m.state != Closed || s.err != nil {
		return g
	}
	g |= gateClosed
	// Only a call that takes the lock can end a timed force, or announce a change.
	if m.forcedUntil.IsZero() && len(m.changes) == 0 && (m.forced || !m.mode.watching()) {
		g |= gateAdmits
	}
	switch calm := m.calm(); {
	case m.forced, calm && !m.sampled():
		g |= gateIdle
	case calm && m.countWindow > 0:
		g |= gateCounting
	case calm:
		g |= gateCounting | gateBucketed
	}
	return g
}

// reportChanges runs the callbacks. If a goroutine is already running them, which
// may be this one inside a callback, that one reports the new changes too.
func (s *shell) reportChanges() {
	s.mu.Lock()
	if s.reporting || len(s.unreported) == 0 {
		s.mu.Unlock()
		return
	}
	c := s.unreported[0]
	s.unreported, s.reporting = s.unreported[1:], true
	s.mu.Unlock()
	defer func() { // even if a callback panics, the changes behind it are due
		s.mu.Lock()
		s.reporting = false
		s.mu.Unlock()
		s.reportChanges()
	}()
	for _, fn := range s.onChange {
		fn(c.from, c.to)
	}
}
