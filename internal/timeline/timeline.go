// Package timeline turns the readings of a clock that may step back into
// time that only moves forward.
package timeline

import (
	"sync/atomic"
	"time"

	"github.com/resilience/resilience/clock"
)

// A Timeline adds up the forward steps of a clock. The zero value is ready.
type Timeline struct {
	moves atomic.Uint64
	last  time.Time // the latest reading accepted
	now   time.Time
}

// A Reading is what a clock said, not yet placed on a Timeline.
type Reading struct {
	time.Time
	moves uint64
}

// Read asks c for the time. It needs no lock, so that none is held while a
// user's clock runs.
func (t *Timeline) Read(c clock.Clock) Reading {
	moves := t.moves.Load()
	return Reading{c.Now(), moves}
}

// Advance places r on the timeline and returns the present. The caller
// serialises calls to it.
func (t *Timeline) Advance(r Reading) time.Time {
	moves := t.moves.Load()
	step := r.Sub(t.last)
	switch {
	case moves == 0:
	case step > 0:
		t.now = t.now.Add(step)
	case step == 0 || r.moves != moves:
		// A later reading overtook r on the way to the lock. Taking that for
		// a step back would count the same stretch of time twice.
		return t.now
	}
	t.last = r.Time
	t.moves.Add(1)
	return t.now
}

// Clock converts a moment on the timeline to the clock's own time. It is
// serialised with Advance.
func (t *Timeline) Clock(at time.Time) time.Time { return t.last.Add(at.Sub(t.now)) }
