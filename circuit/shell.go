package circuit

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/timeline"
)

// A gate is what the machine last published, so that a closed breaker admits
// calls and takes their successes without its lock. From the low bits up: flags,
// successes not yet in the window, and the period.
type gate uint64

const (
	gateClosed   gate = 1 << iota // calls are admitted
	gateUntimed                   // and need no start time
	gateIdle                      // a success changes nothing
	gateCounting                  // a quick success only adds to the count here

	countShift       = 4
	periodShift      = 20
	countMask   gate = 1<<periodShift - 1<<countShift
)

func (g gate) period() ticket { return ticket(g >> periodShift) }

// A span is a stretch of time since a shell's epoch, read without the lock.
type span struct{ from, until atomic.Int64 }

// left returns how much of the span is left at now, or 0 if now is outside it.
func (s *span) left(now time.Duration) time.Duration {
	if until := time.Duration(s.until.Load()); now < until && now >= time.Duration(s.from.Load()) {
		return until - now
	}
	return 0
}

// A shell makes the machine safe for concurrent use.
type shell struct {
	gate   atomic.Uint64
	bucket span // of a time window; counted successes belong to it
	open   span // in which calls are certain to be rejected

	config
	err        error // bad options; the gate then stays shut
	epoch      time.Time
	realClock  bool
	timeWindow *timeWindow // or nil

	mu         sync.Mutex
	machine    machine
	time       timeline.Timeline
	waiters    map[*context.CancelFunc]struct{}
	unreported []change // for onChange
	reporting  bool
}

func (s *shell) init() {
	s.epoch, s.realClock = s.clock.Now(), s.clock == clock.System()
	s.machine = newMachine(&s.rules, rand.Float64)
	s.timeWindow, _ = s.machine.window.(*timeWindow)
	s.lock()
	s.unlock(change{})
}

// elapsed is a cheap reading of the clock: time.Since skips the wall clock. It
// may be negative, and is only compared with others.
func (s *shell) elapsed() time.Duration {
	if s.realClock {
		return time.Since(s.epoch)
	}
	return s.clock.Now().Sub(s.epoch)
}

// countSuccess takes a quick success without the lock, if it can.
func (s *shell) countSuccess(t ticket) bool {
	if s.timeWindow != nil && s.bucket.left(s.elapsed()) == 0 {
		return false
	}
	for {
		g := gate(s.gate.Load())
		if g&gateCounting == 0 || g.period() != t || g&countMask == countMask {
			return false
		}
		if s.gate.CompareAndSwap(uint64(g), uint64(g+1<<countShift)) {
			return true
		}
	}
}

// lock brings the machine up to date, and returns the time to give it.
func (s *shell) lock() time.Time {
	reading := s.time.Read(s.clock)
	s.mu.Lock()
	g := gate(s.gate.And(^uint64(gateIdle | gateCounting | countMask)))
	s.machine.window.add(0, int(g&countMask>>countShift))
	now := s.time.Advance(reading)
	s.machine.window.advance(now)
	return now
}

// unlock publishes the machine's state, and queues c for reportChanges.
func (s *shell) unlock(c change) {
	m := &s.machine
	g := gate(m.period) << periodShift
	if m.state == Closed && s.err == nil {
		g |= gateClosed
		if s.slowRate == 0 {
			g |= gateUntimed
		}
	}
	switch {
	case m.state == Closed && m.forced, !s.sampled() && m.calm():
		g |= gateIdle
	case m.calm():
		g |= gateCounting
	}
	if s.timeWindow != nil {
		from, until := s.timeWindow.Span()
		s.publish(&s.bucket, from, until)
	}
	if m.state == Open && !m.forced {
		s.publish(&s.open, m.openedAt, m.openUntil)
	} else {
		s.open.until.Store(math.MinInt64)
	}
	s.gate.Store(uint64(g))
	if c.happened() && len(s.onChange) > 0 {
		s.unreported = append(s.unreported, c)
	}
	s.mu.Unlock()
}

func (s *shell) publish(to *span, from, until time.Time) {
	to.from.Store(int64(s.time.Clock(from).Sub(s.epoch)))
	to.until.Store(int64(s.time.Clock(until).Sub(s.epoch)))
}

// wake makes those in Wait look again. The lock is held.
func (s *shell) wake() {
	for cancel := range s.waiters {
		(*cancel)()
	}
	clear(s.waiters)
}

// reportChanges runs the callbacks after c, unless a goroutine is already doing
// so, maybe this one further up its stack. That one then reports c too.
func (s *shell) reportChanges(c change) {
	if !c.happened() || len(s.onChange) == 0 {
		return
	}
	s.mu.Lock()
	busy := s.reporting
	s.reporting = true
	s.mu.Unlock()
	if !busy {
		s.drain()
	}
}

func (s *shell) drain() {
	drained := false
	defer func() {
		if !drained {
			s.drain() // a callback panicked; the changes behind it are still due
		}
	}()
	for {
		s.mu.Lock()
		if len(s.unreported) == 0 {
			s.unreported, s.reporting, drained = nil, false, true
			s.mu.Unlock()
			return
		}
		c := s.unreported[0]
		s.unreported = s.unreported[1:]
		s.mu.Unlock()
		for _, fn := range s.onChange {
			fn(c.from, c.to)
		}
	}
}
