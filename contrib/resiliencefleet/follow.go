package resiliencefleet

import (
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
)

const (
	// A member that got an answer within recentPolls does not follow an opening.
	// More delays a real opening; fewer lets a broken network reject healthy calls.
	recentPolls = 2
	// A member whose answers are further apart than a poll looks back this far instead.
	quietPolls = 12
	// minHold outlasts a slow poll, so that a follower never probes without the lease.
	minHold = time.Second
	// probeLease is how long a dead prober holds up the next probe. A live one renews it.
	probeLease = 3 * time.Second
	// voteEvery spaces out votes, since an adaptive breaker fails probes far more often.
	voteEvery = time.Second
	// claimEvery keeps calls from asking for the lease in a loop, whatever the store says.
	claimEvery = pollEvery / 10
)

// A role is how the board is steering a local breaker.
type role int32

const (
	independent role = iota // the board is not steering it
	follower                // held open, because the board says open
	prober                  // has the lease, so it may probe for the fleet
	forced                  // by an operator, through the store
)

// A machine is one breaker's part in the fleet's circuit. It has no lock or clock,
// and touches neither the store nor the breaker: step returns what is to be done.
type machine struct {
	voter, prober string // its ids in the store, for votes and for the lease

	role      role
	seen      entry  // at the last look at the board
	obeyed    string // the epoch of the last force or reset that it carried out
	heldSince int64  // the poll at which the board was first seen to say open

	ownUntil  time.Time // the end of the wait that its own failures led to, or zero
	rehearsed bool      // those failures were a rehearsal's
	votedAt   time.Time

	claimAt  time.Time // when a follower may ask for the lease
	claiming bool

	news     change // what the store has yet to be told; none if it has no action
	newsAt   time.Time
	newsSent bool // the store's answer to it is awaited
}

// An input is one of the types below.
type input interface{ input() }

type (
	// boardRead follows each poll, and each change that this process makes.
	boardRead struct {
		entry   entry
		local   circuit.Snapshot
		shadow  bool
		probing bool // a call is in flight under the lease
		// Fleet.polls now, at the last answer, and at the last answer that followed a lull.
		poll, answeredIn, quietIn int64
	}
	// callEnded is for a probe, or a call that left the local circuit other than closed.
	callEnded struct {
		kind                     resilience.Kind
		local                    circuit.Snapshot
		shadow, probe, rehearsed bool
	}
	callArrived struct{}                      // a call that could probe wants to run
	claimEnded  struct{}                      // the request for the lease is over, answered or not
	forcedHere  struct{ directive directive } // an operator's force could not be stored
	postDue     struct{ closed bool }         // news can be sent; closed is the local circuit's state
	posted      struct{}                      // the store has the news
)

func (boardRead) input()   {}
func (callEnded) input()   {}
func (callArrived) input() {}
func (claimEnded) input()  {}
func (forcedHere) input()  {}
func (postDue) input()     {}
func (posted) input()      {}

// An effect is what a step asks of its caller. The zero effect asks nothing.
type effect struct {
	direct  directive // for the local breaker
	send    change    // to the store, now
	enqueue bool      // there is news, so a postDue should follow
}

// step returns the machine as it is after in, and what is to be done.
func (m machine) step(now time.Time, in input) (machine, effect) {
	var do effect
	switch in := in.(type) {
	case boardRead:
		do = m.follow(now, in)
	case callEnded:
		do = m.conclude(now, in)
	case callArrived:
		if m.role == follower && !m.claiming && !now.Before(m.claimAt) {
			m.claiming, do.send = true, change{actClaim, m.prober, m.seen.epoch, probeLease}
		}
	case claimEnded:
		m.claiming, m.claimAt = false, latest(m.claimAt, now.Add(claimEvery))
	case forcedHere:
		m.role, do.direct = independent, in.directive
	case postDue:
		do.send = m.post(now, in.closed)
	case posted:
		if m.newsSent {
			m.news = change{}
		}
	}
	return m, do
}

// follow brings the local breaker into line with the board.
func (m *machine) follow(now time.Time, in boardRead) effect {
	e, local := in.entry, in.local
	fresh := e.epoch != m.seen.epoch
	if fresh {
		m.votedAt = time.Time{} // the store has dropped the votes
	}
	if local.State == circuit.Closed {
		m.ownUntil = time.Time{}
	}
	if e.state.holds() && !m.seen.state.holds() {
		m.heldSince = in.poll
	}
	m.seen = e

	switch known := e.epoch == m.obeyed; {
	case e.state.forced() && known && m.role == forced: // the local breaker already obeys this force
	case e.state.forced() && (!known || !local.Forced): // not if an operator has since forced this process itself
		m.role, m.obeyed = forced, e.epoch
		if e.state == stateForcedClosed {
			return effect{direct: directive{forceClosed, e.until.Sub(now)}}
		}
		return effect{direct: directive{forceOpen, e.until.Sub(now)}}
	case e.state == stateReset && !known:
		m.obeyed = e.epoch
		return m.reset()
	case m.role == forced && local.Forced: // the force has lapsed
		return m.reset()
	case local.Forced || in.shadow:
		m.role = independent
	case e.state == stateProbing && e.prober == m.prober && now.Before(e.until):
		return m.keepLease(now, in)
	case e.state.holds():
		return m.hold(now, in)
	default:
		return m.release(now, local, fresh)
	}
	return effect{}
}

func (m *machine) reset() effect {
	m.role, m.ownUntil, m.news = independent, time.Time{}, change{}
	return effect{direct: directive{verb: reset}}
}

// keepLease lets the next call probe, and renews the lease while that call runs.
func (m *machine) keepLease(now time.Time, in boardRead) effect {
	was := m.role
	m.role = prober
	switch {
	case was == follower:
		return tripFor(0)
	case !in.probing || m.news.action != "":
	case in.local.State == circuit.Closed: // the probe is long, as a stream is, and has already counted
		return m.succeed(now)
	case m.seen.until.Sub(now) < probeLease/2:
		return m.tell(now, change{actClaim, m.prober, m.seen.epoch, probeLease})
	}
	return effect{}
}

// served reports whether this member's own calls contradict an opening. A quiet
// member looks further back, but only until one of its calls fails.
func (in boardRead) served() bool {
	age, quiet := in.poll-in.answeredIn, in.poll-in.quietIn <= 2*quietPolls
	return age <= recentPolls || age <= quietPolls && quiet && in.local.State == circuit.Closed && in.local.ConsecutiveFailures == 0
}

// hold keeps the local breaker open, unless this member is getting answers.
func (m *machine) hold(now time.Time, in boardRead) effect {
	if m.role != follower && in.served() {
		m.role = independent
		// Dispute the opening only after a later poll: the first answers may be to calls
		// that started before the outage.
		if in.answeredIn > m.heldSince && in.local.State != circuit.Open {
			return m.tell(now, change{action: actDispute})
		}
		return effect{}
	}
	// The fault may be in the network of the members that failed. So those that have
	// not failed may probe first, then those that have, and then whoever probed last.
	turn := m.seen.until
	switch gap := min(m.seen.wait/4, time.Second); {
	case m.seen.prober == m.prober:
		turn = turn.Add(2 * gap)
	case !m.ownUntil.IsZero():
		turn = turn.Add(gap)
	}
	m.role, m.claimAt = follower, latest(turn, m.ownUntil)
	return tripFor(max(m.claimAt.Sub(now), minHold))
}

// release leaves the local breaker to itself, when the board does not say open.
func (m *machine) release(now time.Time, local circuit.Snapshot, fresh bool) (do effect) {
	held, failed, says := m.role == follower, !m.ownUntil.IsZero(), m.seen.state
	m.role = independent
	switch {
	case held && !failed && (says == stateClosed || says == stateDisputed):
		return m.reset()
	case fresh && says == stateClosed && local.State == circuit.Open: // the fleet has recovered, so probe now
		m.ownUntil = now
		return tripFor(0)
	case held:
		if says == "" && m.ownUntil.After(now) && !m.rehearsed { // the store may have lost the entry
			do = m.vote(now)
		}
		do.direct = directive{trip, max(m.ownUntil.Sub(now), 0)}
	}
	return do
}

// healthy reports whether a call of this kind shows that the dependency is serving.
func healthy(k resilience.Kind) bool {
	return k == resilience.KindAnswer || k == resilience.KindContention
}

// conclude decides what the end of a call means to the fleet.
func (m *machine) conclude(now time.Time, call callEnded) effect {
	opened := call.local.State == circuit.Open && !call.local.Forced
	switch {
	case !opened && !call.probe || call.shadow:
		return effect{}
	case m.role == follower: // the call was in flight when the fleet opened the circuit
		if !healthy(call.kind) && !call.rehearsed && m.ownUntil.IsZero() {
			m.ownUntil = now
		}
		return effect{}
	case opened:
		m.ownUntil, m.rehearsed = now.Add(call.local.RetryAfter), call.rehearsed
	}
	switch leased := call.probe && m.role == prober; {
	case call.rehearsed: // says nothing of the dependency
	case leased && !opened && (healthy(call.kind) || call.local.State == circuit.Closed):
		return m.succeed(now)
	case leased && opened && call.kind != resilience.KindInconclusive && m.news.action != actSucceed:
		return m.tell(now, change{actFail, m.prober, m.seen.epoch, call.local.RetryAfter})
	case !leased && opened && now.Sub(m.votedAt) >= voteEvery:
		return m.vote(now)
	}
	return effect{}
}

func (m *machine) succeed(now time.Time) effect {
	return m.tell(now, change{action: actSucceed, who: m.prober, epoch: m.seen.epoch})
}

func (m *machine) vote(now time.Time) effect {
	m.votedAt = now
	return m.tell(now, change{action: actVote, who: m.voter, span: m.ownUntil.Sub(now)})
}

// tell replaces whatever the store has yet to be told.
func (m *machine) tell(now time.Time, c change) effect {
	m.news, m.newsAt, m.newsSent = c, now, false
	return effect{enqueue: true}
}

// post returns the news as it is now, or drops it if it is no longer true.
func (m *machine) post(now time.Time, closed bool) change {
	c, age := m.news, now.Sub(m.newsAt)
	if age > c.span+trustFor || c.action == actVote && closed {
		m.news = change{}
		return change{}
	}
	if m.newsSent = true; c.action == actVote || c.action == actFail {
		c.span = max(c.span-age, pollEvery) // members could not keep up with a shorter wait
	}
	return c
}

// A directive is a change to the local breaker. The zero directive is none.
type directive struct {
	verb verb
	span time.Duration
}

type verb int

const (
	trip verb = iota + 1
	reset
	forceOpen
	forceClosed
)

func tripFor(d time.Duration) effect { return effect{direct: directive{trip, d}} }
