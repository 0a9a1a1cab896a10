package bulkhead

import (
	"math"
	"time"
)

const (
	// Dips come every dipPeriod, but at least dipSpacing unloaded latencies apart.
	// With less, they cost more goodput. With more, a wrong estimate lasts longer.
	dipPeriod, dipSpacing = 8 * time.Second, 10

	// A dip admits dipDepth of what the dependency holds, for at least minDip. Deeper
	// or longer costs goodput. Shallower or shorter, and other clients' queue is still there.
	dipDepth, minDip = 0.6, 300 * time.Millisecond

	// No dip is needed below this multiple of the unloaded latency. With less, a
	// dependency that has recovered is still dipped. Above headroom, none would be made.
	needsDip = 1.2

	// Opening dips end when two measurements are within agreement of each other, or after maxDips.
	// If that is harder, noise prolongs them. If easier, a queue is taken for the unloaded latency.
	agreement, maxDips = 1.4, 5
)

// A dip lowers the limit until the dependency's queue is empty, and measures the
// calls that it admits then. An opening dip is one that is not scheduled. It may
// meet the end of a long queue, so it is repeated until two measurements agree.
type dip struct {
	tally
	number uint32
	limit  int // 0 when it is over
	tries  int // opening dips that are left, with this one; 0 in a scheduled dip

	until   time.Duration // when it stops taking calls to measure; set by the first
	pending int           // calls that it has taken and are still running
}

func (d *dip) active() bool { return d.limit > 0 }

func (c *controller) startDip(limit float64, tries int) {
	c.dip = dip{number: max(1, c.dip.number+1), limit: max(1, int(limit)), tries: tries, until: math.MaxInt64}
}

func (c *controller) dipLimit() float64 { return dipDepth * c.throughput * c.episode.trusted }

func (c *controller) dipLength() time.Duration { return max(minDip, seconds(c.episode.trusted)) }

// scheduleDip picks a round time of the wall clock, so that all the clients of
// one dependency dip together. Otherwise each would measure the others' queue.
func (c *controller) scheduleDip(atLeast time.Duration) {
	period := dipPeriod
	for period < atLeast {
		period *= 4 // so few choices that clients make the same one
	}
	c.episode.nextDip = c.now + period - (c.now+c.wallOffset)%period
}

// dipIfDue starts the scheduled dip, and reports whether it did. A client that
// has room dips too while there is a queue, since the others need it to.
func (c *controller) dipIfDue() bool {
	if !c.overloaded() || c.now < c.episode.nextDip {
		return false
	}
	c.scheduleDip(dipPeriod)
	if c.recent > needsDip*c.episode.trusted {
		c.startDip(c.dipLimit(), 0)
	}
	return c.dip.active()
}

// joinDip returns the number of the dip that measures a call admitted now, or 0.
// The first is admitted only when the calls from before have drained.
func (c *controller) joinDip() uint32 {
	d := &c.dip
	if !d.active() || c.now > d.until {
		return 0
	}
	d.until = min(d.until, c.now+c.dipLength())
	d.pending++
	return d.number
}

// reviewDip ends the dip once its calls have finished. It waits for the last few
// as long as they should need, and for a majority until they count as long polls.
func (c *controller) reviewDip() {
	d := &c.dip
	wait := max(c.dipLength(), seconds(c.unloaded))
	if float64(d.pending) > d.calls {
		wait *= longPoll
	}
	if c.now < d.until || d.pending > 0 && c.now < d.until+wait {
		return
	}
	for range d.pending { // they have run for about this long already
		d.add((c.now - d.until + c.dipLength()/2).Seconds(), false)
	}
	c.endDip(*d)
}

func (c *controller) endDip(d dip) {
	if d.stalled() && d.tries > 0 { // the dependency is still working off its queue
		c.startDip(float64(d.limit)/2, maxDips)
		return
	}
	e := &c.episode
	e.outage = false
	next := dipPeriod
	switch {
	case d.calls == 0 || d.stalled():
	case c.learnUnloaded(d):
		next = seconds(dipSpacing * e.trusted)
	case d.tries > 1:
		c.startDip(min(float64(d.limit), c.dipLimit()), d.tries-1)
		return
	}
	if d.tries == 0 { // the other clients dipped too
		e.trusted = c.unloaded
	}
	c.dip.limit, c.limit = 0, c.target(headroom)
	e.settled, e.refilled = c.limit, c.now+seconds(c.unloaded)
	c.scheduleDip(next)
	c.window = window{}
}

// learnUnloaded takes the unloaded latency from d, and reports whether it agrees
// with the estimate so far. It errs on the high side, which sheds less.
func (c *controller) learnUnloaded(d dip) (agreed bool) {
	latency, tolerance := d.latency()*(1+d.noise()), agreement+d.noise()
	if e := &c.episode; e.trusted == 0 || latency < e.trusted {
		e.trusted = latency
	}
	agreed = d.stuck == 0 && latency < tolerance*c.unloaded && latency > c.unloaded/tolerance
	if agreed {
		latency = (latency + c.unloaded) / 2
	}
	c.unloaded = latency
	return agreed
}
