package circuit

import (
	"cmp"
	"time"

	"github.com/resilience/resilience"
)

// A ticket identifies an admitted call when it reports. It and [Permit] stay within
// four fields and four words, which Go keeps in registers. Larger, Allow costs three times as much.
type ticket struct {
	period uint32
	kind   admission
	marks
	serial uint64 // 0 unless it was put on a roster
}

type marks struct {
	stream bool // it was put on the roster of streams
	slow   bool // by WithSlowCalls; set at a call's end, or a stream's first item
}

// An admission is the terms on which a call was let in.
type admission uint8

const (
	ordinary admission = iota // all was well
	watched                   // there were signs of trouble, but no limit on calls
	paid                      // it spent an adaptive breaker's credit
	probe                     // it was let in to test the dependency
)

// rationed reports whether the call got in while others were being rejected.
func (t ticket) rationed() bool { return t.kind == paid || t.kind == probe }

// A report is how an admitted call ended.
type report struct {
	resilience.Verdict
	took       time.Duration // 0 if it was not timed
	stream     bool          // it had a first item
	notNow     bool          // the dependency answered, but only to turn the call away
	unanswered bool          // it ran and was cut off, too soon to blame the dependency
}

var succeeded = report{Verdict: resilience.Verdict{Outcome: resilience.Success}}

func (r report) answered() bool {
	return r.Outcome == resilience.Success || r.Outcome == resilience.Ignored
}

// A machine is the breaker without concurrency: it has no lock, timer or clock.
// The time that its methods are given never goes back. It handles forcing,
// TripNow, streams and stale results itself, and leaves the rest to its mode.
type machine struct {
	core
	mode mode
}

// A mode is a set of rules for opening and closing: classic or adaptive. It is
// not consulted while the circuit is forced.
type mode interface {
	// advance does what has fallen due. It comes before any other method.
	advance(now time.Time)
	// probeWanted reports whether an open circuit should read as half-open.
	probeWanted(now time.Time) bool
	// blocked reports whether a call would be rejected, and for how long that
	// holds if nothing else happens.
	blocked(now time.Time) (time.Duration, bool)
	// admit lets in a call that is not blocked.
	admit(now time.Time) ticket
	// record takes the report of a call from the present period.
	record(now time.Time, t ticket, r report)
	// hold opens the circuit, with no probe until wait is over.
	hold(now time.Time, why reason, wait time.Duration)
	// watching reports whether a closed circuit lists the calls that it admits.
	watching() bool
	// calm reports whether the mode has nothing for a success to clear or decide.
	calm() bool
	// busy reports whether the mode is limiting calls.
	busy(now time.Time) bool
}

func newMachine(r *rules, random func() float64) *machine {
	m := &machine{core: core{rules: r, random: random, window: newWindow(r)}}
	m.restart(time.Time{})
	return m
}

// restart starts the mode afresh, and drops the calls in flight.
func (m *machine) restart(now time.Time) {
	m.endPeriod()
	if m.adaptive {
		m.mode = newAdaptive(&m.core, now)
	} else {
		m.mode = newClassic(&m.core)
	}
}

// reconfigure replaces the rules. The state and the time of the next probe stay.
func (m *machine) reconfigure(now time.Time, r *rules) {
	old := m.rules
	m.rules = r
	if !r.sameWindow(old) {
		m.window = newWindow(r)
	}
	if r.adaptive != old.adaptive {
		m.restart(now)
	}
}

// advance does what a timer would have done by now. It comes before any other method.
func (m *machine) advance(now time.Time) {
	if !m.forcedUntil.IsZero() && !now.Before(m.forcedUntil) {
		m.command(now, Closed, reasonExpired, 0)
	}
	m.window.advance(now)
	for m.streams.due(now, m.streamProof(now)) {
		t := m.streams[0].ticket
		m.unlist(t)
		m.mode.record(now, t, succeeded)
	}
	if !m.forced {
		m.mode.advance(now)
	}
}

// forcedFor returns how much longer the circuit is forced, or 0 if not for a time.
func (m *machine) forcedFor(now time.Time) time.Duration { return max(m.forcedUntil.Sub(now), 0) }

// stateAt is the state that a call would find.
func (m *machine) stateAt(now time.Time) State {
	if m.state == Open && !m.forced && m.mode.probeWanted(now) {
		return HalfOpen
	}
	return m.state
}

// blocked is the mode's, or else the force's. The wait is 0 if it has no end.
func (m *machine) blocked(now time.Time) (time.Duration, bool) {
	switch {
	case !m.forced:
		return m.mode.blocked(now)
	case m.state == Open:
		return m.forcedFor(now), true
	}
	return 0, false
}

// rejection is the error of a call that is blocked for wait.
func (m *machine) rejection(now time.Time, wait time.Duration) OpenError {
	if m.stateAt(now) == HalfOpen && !m.adaptive {
		wait = 0 // a probe's result, not the clock, will decide
	}
	return OpenError{state: m.stateAt(now), forced: m.forced, wait: wait}
}

func (m *machine) admit(now time.Time) ticket {
	if m.forced || m.state == Closed && !m.mode.watching() {
		return ticket{period: m.period}
	}
	return m.mode.admit(now)
}

// started lists a stream that has had its first item, and returns its new ticket.
func (m *machine) started(now time.Time, t ticket) ticket {
	if t.period != m.period || m.forced || len(m.streams) >= maxListed {
		return t
	}
	switch i, pending := m.pending.find(t.serial); {
	case pending:
		m.pending[i].stream = true
	case t.serial == 0:
		t.serial = m.issue(t.kind).serial
	case m.adaptive:
		t.kind = watched // it was counted while it waited for that item, and owes nothing
	}
	t.stream, m.unanswered = true, 0
	m.streams.add(now, t)
	m.advance(now)
	return t
}

// record counts how a call ended. One that was counted while it ran earns nothing
// more, but costs as usual if it failed after all.
func (m *machine) record(now time.Time, t ticket, r report) {
	if t.period != m.period || m.forced {
		return
	}
	counted := !m.unlist(t) && (t.stream || m.adaptive && t.serial != 0)
	if r.Outcome == resilience.Failure || r.notNow || r.unanswered && m.failures.raisedBy(r.took) {
		m.failures.add(now, r.took, r.stream)
		m.advance(now) // streams that have outlived this failure count before it
	}
	if r.Outcome != resilience.Inconclusive {
		m.unanswered = 0
	} else if r.unanswered {
		if m.unanswered++; m.unanswered == 1 {
			m.silentFrom = now
		}
	}
	if counted && t.rationed() {
		t.kind = watched // its credit was refunded when it was counted, so a failure costs as usual
	}
	switch {
	case t.period != m.period, counted && r.answered() && !r.notNow: // nothing is left to count
	case r.Outcome == resilience.TripNow:
		m.mode.hold(now, reasonThrottled, cmp.Or(min(max(r.After, 0), maxThrottle), m.throttleCooldown))
	default:
		m.mode.record(now, t, r)
	}
	m.advance(now)
}

// calm reports whether quick successes, however many, would do nothing but add to
// the window. The shell then takes them without its lock.
func (m *machine) calm() bool { return m.state == Closed && m.unanswered == 0 && m.mode.calm() }

// trip opens the circuit by hand, unless it is forced.
func (m *machine) trip(now time.Time, wait time.Duration) {
	if !m.forced {
		m.mode.hold(now, reasonTripped, wait)
	}
}

// command resets the circuit, or forces it: for d, or for ever if d is 0.
func (m *machine) command(now time.Time, to State, why reason, d time.Duration) {
	m.forced, m.forcedUntil, m.failures = why == reasonForced, time.Time{}, history{}
	if d > 0 {
		m.forcedUntil = now.Add(d)
	}
	m.move(now, to, why, d)
	m.restart(now)
}
