package bulkhead

import "time"

const (
	// A call that runs for longPoll times the usual latency, and for minHorizon, is
	// taken for a long poll. With less, calls in a queue escape the limit. With
	// more, long polls fill a low limit for longer.
	longPoll, minHorizon = 10, time.Second

	// minHangUp is the shortest wait that a caller would give up on. With less, a
	// hedge's losers look stuck. With more, impatient callers' overloads go unseen.
	minHangUp = 250 * time.Millisecond

	// callWeight is one call's share in a mean of recent calls. With more, one odd
	// call moves the limit. With less, a quiet client's means are out of date.
	callWeight = 1.0 / 16
)

// An ending is what a finished call tells about the dependency's latency.
type ending uint8

const (
	unmeasured ending = iota // nothing: errors and "not now" come quickly at any load
	answered
	timedOut
	canceled
)

// horizon is how long a call may run before it is taken for a long poll.
func (c *controller) horizon() time.Duration {
	return max(minHorizon, seconds(longPoll*max(c.unloaded, c.recent)))
}

// measure adds a call's latency to the window and to its dip, if it says anything
// about the dependency's queue. A call that was cut off in that queue is stuck.
func (c *controller) measure(t ticket, how ending, budget time.Duration) {
	took := c.now - t.start
	inDip := c.dip.active() && t.dip == c.dip.number
	if inDip {
		c.dip.pending--
	}
	// A queue answers calls in about the order they came. One that a much later
	// call overtook was slow for reasons of its own, such as a dead shard.
	overtaken := c.lastAnswer > t.start+took/2
	counts := inDip || !overtaken || took <= c.horizon()
	switch how {
	case unmeasured:
		counts = false
	case answered:
		c.noteAnswer(t, took)
	case timedOut:
		// A deadline below the usual latency was too short at any load, unless
		// nothing has been answered for so long that the usual is out of date.
		counts = counts && (took.Seconds() > c.unloaded || c.now-c.lastAnswer > c.horizon())
	case canceled:
		// Callers hang up on an overloaded dependency, but also for reasons of their
		// own. So this only confirms what other calls have shown.
		counts = c.phase != open && c.lastAnswer <= t.start && took > max(minHangUp, seconds(c.unloaded))
	}
	if !counts {
		return
	}
	if how == answered {
		c.recent = blend(c.recent, took.Seconds(), callWeight)
	}
	// On shared cores every long call is overtaken, but there the answers are late too.
	stuck := how != answered && (!overtaken || c.recent > queueShare*took.Seconds())
	if stuck {
		budget = took // whatever its deadline said
	}
	if budget > 0 {
		c.budget = blend(c.budget, budget.Seconds(), callWeight)
	}
	c.window.add(took.Seconds(), stuck)
	if inDip {
		c.dip.add(took.Seconds(), stuck)
	}
}

func (c *controller) noteAnswer(t ticket, took time.Duration) {
	c.lastAnswer = max(c.lastAnswer, t.start)
	if t.cohort == c.flight.cohort {
		c.flight.age(c.now, c.horizon())
	}
	if c.episode.outage && (c.unloaded == 0 || took.Seconds() < slow*c.unloaded) {
		c.open()
		c.outageAt = c.now + memory // if it was an overload after all, the next stall comes at once
	}
}
