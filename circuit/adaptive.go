package circuit

import (
	"time"

	"github.com/resilience/resilience"
)

const (
	// fullCredit is how many failures in a row open the circuit. With fewer, bad
	// luck opens it. With more, a quiet client is slow to notice an outage.
	fullCredit = 10
	// reward is what a success earns, where a failure costs 1, so the credit falls
	// only if over four calls in five fail. With less, a dependency that still serves
	// many calls is throttled. With more, a nearly dead one gets all the load.
	reward = 4

	// Probes are 1/probeShare of the outage's length apart, so noticing its end
	// adds about that share to it. A larger number sends a dead dependency more.
	probeShare = 8
	// Probes are at least this far apart: close while calls succeed, or a quota goes
	// unused, and further while none does, or a short outage gets every call.
	halfOpenProbeWait = 10 * time.Millisecond
	openProbeWait     = 50 * time.Millisecond

	// settleTime delays announcements, never a call. With less, a dependency on the
	// edge of failing fills the log. With more, the state lags further behind.
	settleTime = 10 * time.Second
	// staleAfter is how long a due probe may find no caller before the credit is
	// restored. With more, a job that sends its calls together loses all but one,
	// each time. With less, a quiet client forgets an outage between its calls.
	staleAfter = 30 * time.Second
)

// adaptive is the mode of [WithAdaptive], which states its rule. Admission
// depends only on credit, throttling and probeAt. The state is a slower summary
// of them, for people, so a change of state does not start a new period.
type adaptive struct {
	*core
	credit     int
	throttling bool      // from when the credit runs out until it is full
	since      time.Time // the later of the last success and the start of throttling
	streakFrom time.Time // the first of the failures in a row
	cleared    uint64    // the latest serial at the last success; earlier calls say nothing of this streak

	relapseUntil time.Time // opening before this is a relapse
	relapsed     bool
	closeAt      time.Time // after a relapse, the earliest time to close
}

// newAdaptive takes over c in whatever state it is.
func newAdaptive(c *core, now time.Time) *adaptive {
	if c.state != Closed {
		return &adaptive{core: c, throttling: true, since: now}
	}
	return &adaptive{core: c, credit: max(fullCredit-c.streak, 1)}
}

func (m *adaptive) advance(now time.Time) {
	for m.pending.due(now, m.callProof(now)) {
		t := m.pending[0].ticket
		m.unlist(t)
		m.earn(now, t, 0)
	}
	if m.throttling && now.Sub(m.probeAt) >= staleAfter {
		m.throttling, m.credit = false, fullCredit
	}
	if m.state == HalfOpen && m.calm() && !now.Before(m.closeAt) {
		m.relapseUntil = now.Add(settleTime)
		m.move(now, Closed, reason{}, 0)
	}
}

func (m *adaptive) blocked(now time.Time) (time.Duration, bool) {
	wait := m.probeAt.Sub(now)
	return wait, m.throttling && m.credit == 0 && wait > 0
}

func (m *adaptive) admit(now time.Time) ticket {
	if !m.throttling {
		return m.watch(now, watched)
	}
	m.probeAt = now.Add(m.probeWait(now))
	if m.credit == 0 {
		return m.watch(now, probe)
	}
	m.credit--
	return m.watch(now, paid)
}

func (m *adaptive) probeWait(now time.Time) time.Duration {
	least := openProbeWait
	if m.state == HalfOpen {
		least = halfOpenProbeWait
	}
	return m.jitter(min(max(now.Sub(m.since)/probeShare, least), m.resetTimeout))
}

func (m *adaptive) probeBy(at time.Time) {
	if at.Before(m.probeAt) {
		m.probeAt = at
	}
}

func (m *adaptive) record(now time.Time, t ticket, r report) {
	switch {
	case r.unanswered && m.silent(now):
		// The dependency may only be slower than these callers allow. Probing
		// again soon finds a caller who will wait for its answer.
		if t.kind == probe && t.serial == m.serial {
			m.probeBy(now.Add(openProbeWait))
		}
		m.credit = 0
		m.runOut(now, reasonNoAnswers)
	case r.Outcome == resilience.Inconclusive && t.kind == paid:
		m.credit = min(m.credit+1, fullCredit)
	case r.Outcome == resilience.Inconclusive && t.kind == probe:
		m.probeBy(now)
	case r.notNow:
		m.charge(now, t, r, reasonRefusing)
	case r.answered():
		m.earn(now, t, r.took)
	case r.Outcome != resilience.Inconclusive:
		m.charge(now, t, r, reasonFailing)
	}
}

func (m *adaptive) charge(now time.Time, t ticket, r report, why reason) {
	m.fail(now, t)
	if m.streak == 1 {
		m.streakFrom = now
	}
	// Streams from before the trouble go on breaking after a failover has mended it.
	// So each newer call that is still running lets a few of them cost no credit.
	excused := t.kind == ordinary && (r.stream || len(m.streams) > 0) && m.streak <= reward*len(m.pending)
	if !t.rationed() && !excused {
		m.credit = max(m.credit-1, 0)
	}
	if m.credit == 0 && (m.throttling || m.streak > m.overtaken(m.cleared)) {
		m.runOut(now, why)
	}
}

// runOut follows bad news that leaves no credit.
func (m *adaptive) runOut(now time.Time, why reason) {
	if !m.throttling {
		m.throttle(now)
		m.probeAt = now.Add(m.probeWait(now))
	}
	if m.state == Closed || m.state == HalfOpen && now.Sub(m.since) >= settleTime {
		m.open(now, why, max(m.probeAt.Sub(now), 0))
	}
}

func (m *adaptive) throttle(now time.Time) {
	if m.state == Closed {
		m.relapsed = now.Before(m.relapseUntil)
	}
	if m.state != Open { // else it is the same outage
		m.since = now
	}
	m.throttling, m.credit = true, 0
}

func (m *adaptive) earn(now time.Time, t ticket, took time.Duration) {
	// A call that began well before the latest failure says little about now. It does
	// not end the streak, and earns credit only during the streak's first moments.
	if took-now.Sub(m.failures.latest) <= m.callProof(now) {
		m.streak, m.cleared = 0, m.serial
	} else if m.streak > 0 && now.Sub(m.streakFrom) > minProof {
		return
	}
	m.since, m.credit = now, min(m.credit+reward, fullCredit)
	if t.kind == paid {
		m.credit = min(m.credit+1, fullCredit)
	}
	if t.stream && m.throttling && !m.relapsed {
		m.credit = fullCredit // no second stream may come, and proving it would take as long again
	}
	if m.state == Open {
		m.move(now, HalfOpen, reason{}, 0)
	}
	if m.throttling && m.relapsed {
		m.closeAt = now.Add(settleTime)
	}
	m.throttling = m.throttling && m.credit < fullCredit
}

func (m *adaptive) hold(now time.Time, why reason, wait time.Duration) {
	m.throttle(now)
	m.endPeriod() // or a late success would earn credit, and end the hold
	m.open(now, why, wait)
}

func (m *adaptive) probeWanted(time.Time) bool { return !m.throttling }
func (m *adaptive) busy(time.Time) bool        { return m.throttling }
func (m *adaptive) watching() bool             { return m.streak > 0 }
func (m *adaptive) calm() bool                 { return !m.throttling && m.streak == 0 && m.credit == fullCredit }
