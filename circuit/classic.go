package circuit

import (
	"time"

	"github.com/resilience/resilience"
)

const (
	// minProbePatience is the least time that a probe keeps its slot. With less, a
	// short reset timeout would pile probes onto a dependency that is merely slow.
	minProbePatience = time.Second
	// pendingFor is how long a pending call speaks for the dependency. With more, calls
	// that never report keep a dead circuit closed. With less, slow answers lose their say.
	pendingFor = time.Minute
	// minBatch is how many first calls must be in flight to be taken for a batch.
	// Fewer are too few for quick errors to open the circuit by chance.
	minBatch = 20
)

// classic is the mode with thresholds: it opens on a run of failures or on a
// rate, waits, and closes when probes succeed. Opening and closing each
// start a new period.
type classic struct {
	*core
	backoff time.Duration // the latest wait, before jitter; 0 until a probe fails

	slots     roster // the probes that hold one
	successes int

	// starting is set from New or Reset until the first success or failure. A
	// pool of workers starts all at once, ahead of any failure.
	starting bool
	// recovering is set from the probes' success until the next one. Consumers
	// that paused all resume at that moment, ahead of any failure.
	recovering bool
	reprieve   reprieve
}

// A reprieve puts off opening on the failure rate until some pending calls end.
type reprieve struct {
	until uint64  // the serial of the last of those calls; 0 if there is no reprieve
	rate  float64 // when it was granted
}

func newClassic(c *core) *classic {
	return &classic{core: c, starting: c.state == Closed && c.streak == 0}
}

// patience is how long a probe keeps its slot, so that one which never reports leaks none.
func (m *classic) patience() time.Duration { return max(m.resetTimeout, minProbePatience) }

func (m *classic) advance(now time.Time) {
	m.slots.expire(now, m.patience())
	m.pending.expire(now, pendingFor)
}

func (m *classic) blocked(now time.Time) (time.Duration, bool) {
	if len(m.slots) >= m.probes {
		return m.patience() - now.Sub(m.slots[0].since), true
	}
	return m.probeAt.Sub(now), m.state == Open && !m.probeWanted(now)
}

func (m *classic) admit(now time.Time) ticket {
	if m.state == Closed {
		return m.watch(now, watched)
	}
	m.move(now, HalfOpen, reason{}, 0)
	t := m.issue(probe)
	m.slots.add(now, t)
	return t
}

func (m *classic) record(now time.Time, t ticket, r report) {
	m.slots.remove(t)
	switch {
	case r.unanswered && m.silent(now):
		m.hold(now, reasonNoAnswers, m.resetTimeout)
	case r.Outcome == resilience.Inconclusive:
	case m.state == HalfOpen:
		m.recordProbe(now, t, r)
	case r.Outcome != resilience.Ignored:
		m.recordSample(now, t, r)
	}
}

func (m *classic) recordProbe(now time.Time, t ticket, r report) {
	if !r.answered() {
		m.fail(now, t)
		m.hold(now, reasonProbeFailed, m.backOff())
		return
	}
	if r.Outcome == resilience.Success {
		m.streak = 0
	}
	if m.successes++; m.successes >= m.successThreshold {
		m.move(now, Closed, reason{}, 0)
		m.endPeriod()
		*m = classic{core: m.core, recovering: true}
	}
}

func (m *classic) backOff() time.Duration {
	if m.resetLimit == 0 {
		return m.resetTimeout
	}
	m.backoff = max(m.backoff, m.resetTimeout)
	m.backoff += min(m.backoff, m.resetLimit-m.backoff)
	return max(m.resetTimeout, m.jitter(m.backoff))
}

func (m *classic) recordSample(now time.Time, t ticket, r report) {
	if m.starting && (r.Outcome == resilience.Success || len(m.pending) < minBatch) {
		m.pending = nil
	}
	m.starting = false

	var s sample
	if t.slow {
		s = slow
		m.troubled(now)
	}
	if r.Outcome == resilience.Success {
		m.streak, m.recovering = 0, false
		if m.failureRate == 0 {
			m.pending, m.reprieve = nil, reprieve{} // a reprieve may be left from before a Reconfigure
		}
	} else {
		s |= failed
		m.fail(now, t)
	}
	m.window.add(s, 1)

	total := m.window.total()
	switch {
	case m.streams.due(now, m.streamProof(now)): // more successes are about to be counted
	case m.failureRate == 0 && m.streak >= m.failureThreshold && m.streak > m.overtaken(0):
		m.hold(now, reasonFailures, m.resetTimeout)
	case m.failureRate > 0 && m.overFailureRate(total):
		m.hold(now, reasonFailureRate, m.resetTimeout)
	case m.slowRate > 0 && total.calls >= m.minimumCalls && total.slowRate() >= m.slowRate:
		m.hold(now, reasonSlowCalls, m.resetTimeout)
	}
}

// overFailureRate reports whether the failure rate opens the circuit. If pending
// calls would bring the rate under the threshold by succeeding, it waits for
// them. It waits for further ones only if the rate has fallen meanwhile, since
// a busy dependency always has some pending.
func (m *classic) overFailureRate(t tally) bool {
	rate, pending := t.failureRate(), m.overtaken(0)
	waiting := pending > 0 && m.pending[0].serial <= m.reprieve.until
	if t.calls < m.minimumCalls || rate < m.failureRate {
		if !waiting {
			m.reprieve = reprieve{}
		}
		return false
	}
	if t.calls += pending; t.failureRate() >= m.failureRate {
		return true
	}
	if !waiting {
		if m.reprieve.until != 0 && rate >= m.reprieve.rate {
			return true
		}
		m.reprieve = reprieve{m.serial, rate}
	}
	return false
}

func (m *classic) hold(now time.Time, why reason, wait time.Duration) {
	m.open(now, why, wait)
	m.endPeriod()
	*m = classic{core: m.core, backoff: m.backoff}
}

// atMinimum is the window as it would be if successes brought it up to the
// minimum calls. That is the one way in which a success can open the circuit.
func (m *classic) atMinimum() tally {
	t := m.window.total()
	t.calls = max(t.calls, m.minimumCalls)
	return t
}

func (m *classic) watching() bool {
	return m.streak > 0 || m.starting || m.recovering || m.failureRate > 0 && m.atMinimum().failureRate() >= m.failureRate
}

func (m *classic) calm() bool {
	return m.reprieve.until == 0 && !m.watching() && (m.slowRate == 0 || m.atMinimum().slowRate() < m.slowRate)
}

// The move to HalfOpen is made only when a probe is admitted.
func (m *classic) probeWanted(now time.Time) bool { return !now.Before(m.probeAt) }

func (m *classic) busy(now time.Time) bool {
	return m.state == Open && !m.probeWanted(now) || len(m.slots) > 0
}
