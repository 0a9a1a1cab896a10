package circuit

import "time"

const (
	// So many calls in a row, cut off with no answer over so long, are a hang. With
	// less, a burst of impatient callers opens the circuit. With more, it opens later.
	noAnswersCalls = 20
	noAnswersSpan  = 30 * time.Second
	// troubleMemory is for how long the last failure is remembered. With less, it is
	// forgotten between probes. With more, a keyed set keeps idle breakers for longer.
	troubleMemory = 5 * time.Minute
)

// core is the state that both modes have, which lets Reconfigure swap them.
type core struct {
	*rules
	random func() float64 // in [0, 1)

	state       State
	changes     []change // not yet announced
	forced      bool
	forcedUntil time.Time // zero if there is no end to it

	// period is on every ticket. Moving it on makes the calls in flight stale,
	// and their outcomes are dropped.
	period uint32
	serial uint64 // the latest on a ticket

	streak   int // failures in a row
	window   window
	failures history

	pending    roster // calls that were admitted in trouble, and have not been counted
	streams    roster // streams that have had an item, and have not been counted
	lastFailed uint64 // the highest serial of a watched call that failed

	unanswered int       // calls in a row that were cut off with no answer
	silentFrom time.Time // when the first of them ended

	openedAt      time.Time // when it last left Closed
	probeAt       time.Time // when the next probe is due
	troubledUntil time.Time // when Status stops reporting trouble
}

// move changes the state, and queues the announcement. Closing clears the counts.
func (c *core) move(now time.Time, to State, why reason, wait time.Duration) {
	if c.state == Closed {
		c.openedAt = now
	}
	if c.state != to || why.command() {
		c.changes = append(c.changes, change{c.state, to, why, c.rules, c.streak, c.window.total(), wait, now.Sub(c.openedAt)})
	}
	if c.state = to; to == Closed {
		c.streak, c.window = 0, newWindow(c.rules)
	}
}

// open moves to Open, with the next probe after wait.
func (c *core) open(now time.Time, why reason, wait time.Duration) {
	// An open circuit asks less of a stream, which those running must not meet at once.
	if c.streamProof(now) > maxStreamProof {
		c.pending.restart(now)
		c.streams.restart(now)
	}
	c.move(now, Open, why, wait)
	c.probeAt = now.Add(wait)
	c.troubled(c.probeAt)
}

func (c *core) endPeriod() {
	c.period++
	c.unanswered, c.pending, c.streams = 0, nil, nil
}

func (c *core) troubled(at time.Time) { c.troubledUntil = at.Add(troubleMemory) }

// issue returns a ticket with a serial of its own.
func (c *core) issue(kind admission) ticket {
	c.serial++
	return ticket{period: c.period, kind: kind, serial: c.serial}
}

// watch admits a call, and lists it as pending if there is room.
func (c *core) watch(now time.Time, kind admission) ticket {
	if len(c.pending) >= maxListed {
		return ticket{period: c.period, kind: kind}
	}
	t := c.issue(kind)
	c.pending.add(now, t)
	return t
}

// fail counts a failure toward the streak.
func (c *core) fail(now time.Time, t ticket) {
	c.streak++
	c.troubled(now)
	if t.kind == watched {
		c.lastFailed = max(c.lastFailed, t.serial)
	}
}

// overtaken counts the pending calls, after this serial, that were admitted before one
// that has failed. They speak for the dependency, since errors are often quicker than
// answers. Calls to a hung dependency time out in order, and so overtake none.
func (c *core) overtaken(after uint64) int {
	from, _ := c.pending.find(after + 1)
	to, _ := c.pending.find(c.lastFailed)
	return to - from
}

// silent reports whether the dependency is taken to be hung.
func (c *core) silent(now time.Time) bool {
	return c.unanswered >= noAnswersCalls && now.Sub(c.silentFrom) >= noAnswersSpan
}

// jitter takes up to a fifth off d, so that replicas do not probe together.
func (c *core) jitter(d time.Duration) time.Duration {
	return d - time.Duration(c.random()*float64(d/5))
}

// unlist takes a call off the rosters, and reports whether it was still to be counted.
func (c *core) unlist(t ticket) bool {
	pending, streaming := c.pending.remove(t), c.streams.remove(t)
	return pending || streaming
}
