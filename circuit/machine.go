package circuit

import (
	"slices"
	"strconv"
	"time"

	"github.com/resilience/resilience"
)

// A State is whether a circuit lets calls through.
type State uint8

const (
	// Closed lets every call through.
	Closed State = iota
	// Open rejects every call.
	Open
	// HalfOpen lets a few probes through, and rejects the rest.
	HalfOpen
)

var stateNames = [...]string{"closed", "open", "half_open"}

// String returns "closed", "open" or "half_open".
func (s State) String() string {
	if int(s) < len(stateNames) {
		return stateNames[s]
	}
	return "State(" + strconv.Itoa(int(s)) + ")"
}

// A reason is why a circuit opened.
type reason string

const (
	reasonFailures    reason = "failure_threshold"
	reasonFailureRate reason = "failure_rate"
	reasonSlowCalls   reason = "slow_calls"
	reasonThrottled   reason = "throttled"
	reasonProbeFailed reason = "probe_failed"
	reasonNoAnswers   reason = "no_answers"
)

const (
	noAnswersCalls   = 20
	noAnswersSpan    = 30 * time.Second
	minProbePatience = time.Second
)

// machine is the breaker without concurrency: it has no lock, timer or clock.
// The time that its methods are given never goes back.
type machine struct {
	*rules
	random func() float64 // in [0, 1)

	state  State
	forced bool
	// serial numbers the changes of state and the probes together. A ticket is
	// the period's serial, or for a probe a later one, so one comparison
	// drops the outcomes of earlier periods.
	serial, period ticket

	streak     int // failures in a row
	window     window
	unanswered int       // calls in a row whose callers left
	silentFrom time.Time // when the first of them ended

	openedAt, openUntil time.Time
	backoff             time.Duration // the latest wait, before jitter

	inFlight  []probe // oldest first
	successes int
}

// A ticket identifies an admitted call when it reports.
type ticket uint64

type probe struct {
	ticket  ticket
	expires time.Time
}

// A report is how an admitted call ended.
type report struct {
	resilience.Verdict
	slow       bool
	unanswered bool // it ran, and ended only because its caller left
}

// A change is a transition and its grounds. If from equals to there was none.
type change struct {
	from, to State
	reason   reason
	streak   int
	window   tally
	wait     time.Duration
}

func (c change) happened() bool { return c.from != c.to }

func newMachine(r *rules, random func() float64) machine {
	return machine{rules: r, random: random, window: newWindow(r), backoff: r.resetTimeout}
}

// stateAt is the state that a call would find. The move to HalfOpen is made
// only when a probe is admitted.
func (m *machine) stateAt(now time.Time) State {
	if m.state == Open && !m.forced && !now.Before(m.openUntil) {
		return HalfOpen
	}
	return m.state
}

// liveProbes returns the probes that still hold a slot.
func (m *machine) liveProbes(now time.Time) []probe {
	live := m.inFlight
	for len(live) > 0 && !now.Before(live[0].expires) {
		live = live[1:]
	}
	return live
}

// blocked reports whether a call would be rejected, and for how long that holds
// if nothing else happens. The wait is 0 if there is no end to it.
func (m *machine) blocked(now time.Time) (time.Duration, bool) {
	switch m.stateAt(now) {
	case Open:
		if m.forced {
			return 0, true
		}
		return m.openUntil.Sub(now), true
	case HalfOpen:
		if live := m.liveProbes(now); len(live) >= m.probes {
			return live[0].expires.Sub(now), true
		}
	case Closed:
	}
	return 0, false
}

// admit lets in a call that is not blocked.
func (m *machine) admit(now time.Time) (t ticket, c change) {
	if m.state == Closed {
		return m.period, c
	}
	if m.state == Open {
		c = m.move(HalfOpen)
	}
	m.serial++
	m.inFlight = append(m.liveProbes(now), probe{m.serial, now.Add(max(m.resetTimeout, minProbePatience))})
	return m.serial, c
}

// record takes the report of the call that was given t.
func (m *machine) record(now time.Time, t ticket, r report) change {
	if t < m.period || m.forced {
		return change{}
	}
	m.window.advance(now)
	m.inFlight = slices.DeleteFunc(m.inFlight, func(p probe) bool { return p.ticket == t })
	if r.Outcome == resilience.Inconclusive {
		if r.unanswered {
			return m.recordSilence(now)
		}
		return change{}
	}
	m.unanswered = 0
	switch {
	case r.Outcome == resilience.TripNow && r.After > 0:
		return m.open(now, reasonThrottled, min(r.After, maxThrottle))
	case r.Outcome == resilience.TripNow:
		return m.open(now, reasonThrottled, m.throttleCooldown)
	case m.state == HalfOpen:
		return m.recordProbe(now, r.Outcome)
	case r.Outcome == resilience.Ignored:
		return change{}
	default:
		return m.recordSample(now, r)
	}
}

func (m *machine) recordSilence(now time.Time) change {
	if m.unanswered++; m.unanswered == 1 {
		m.silentFrom = now
	}
	if m.unanswered < noAnswersCalls || now.Sub(m.silentFrom) < noAnswersSpan {
		return change{}
	}
	return m.open(now, reasonNoAnswers, m.resetTimeout)
}

func (m *machine) recordProbe(now time.Time, o resilience.Outcome) change {
	if o != resilience.Success && o != resilience.Ignored {
		m.streak++
		return m.open(now, reasonProbeFailed, m.backOff())
	}
	if o == resilience.Success {
		m.streak = 0
	}
	if m.successes++; m.successes < m.successThreshold {
		return change{}
	}
	return m.move(Closed)
}

func (m *machine) backOff() time.Duration {
	if m.resetLimit == 0 {
		return m.resetTimeout
	}
	m.backoff += min(m.backoff, m.resetLimit-m.backoff)
	return max(m.resetTimeout, m.backoff-time.Duration(m.random()*float64(m.backoff/5)))
}

func (m *machine) recordSample(now time.Time, r report) change {
	var s sample
	if r.slow {
		s = slow
	}
	if r.Outcome == resilience.Success {
		m.streak = 0
	} else {
		s |= failed
		m.streak++
	}
	m.window.add(s, 1)

	t := m.window.total()
	switch enough := t.calls >= m.minimumCalls; {
	case m.failureRate == 0 && m.streak >= m.failureThreshold:
		return m.open(now, reasonFailures, m.resetTimeout)
	case enough && m.failureRate > 0 && t.failureRate() >= m.failureRate:
		return m.open(now, reasonFailureRate, m.resetTimeout)
	case enough && m.slowRate > 0 && t.slowRate() >= m.slowRate:
		return m.open(now, reasonSlowCalls, m.resetTimeout)
	}
	return change{}
}

// calm reports whether quick successes, however many, would do nothing but add
// to the window. The shell then takes them without its lock.
func (m *machine) calm() bool {
	if m.state != Closed || m.streak > 0 || m.unanswered > 0 {
		return false
	}
	// Successes only lower a rate, but they can bring the window up to the
	// minimum calls while the rate is still too high.
	t := m.window.total()
	t.calls = max(t.calls, m.minimumCalls)
	return (m.failureRate == 0 || t.failureRate() < m.failureRate) && (m.slowRate == 0 || t.slowRate() < m.slowRate)
}

func (m *machine) open(now time.Time, why reason, wait time.Duration) change {
	c := m.move(Open)
	c.reason, c.streak, c.window, c.wait = why, m.streak, m.window.total(), wait
	m.openedAt, m.openUntil = now, now.Add(wait)
	return c
}

// force moves to a state by hand, and holds it there if hold is set.
func (m *machine) force(to State, hold bool) change {
	m.forced = hold
	return m.move(to)
}

// move starts a new period, even if the state stays the same.
func (m *machine) move(to State) change {
	c := change{from: m.state, to: to}
	m.serial++
	m.state, m.period = to, m.serial
	m.inFlight, m.successes, m.unanswered = nil, 0, 0
	if to == Closed {
		m.streak, m.backoff = 0, m.resetTimeout
		m.window.reset()
	}
	return c
}
