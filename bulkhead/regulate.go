package bulkhead

import "time"

const (
	// By Little's law a dependency with no queue holds throughput × unloaded latency
	// calls. The limit is headroom times that, plus spare. With less, it idles, and
	// clients get unequal shares. With more, every call waits in a longer queue.
	headroom, spare = 1.25, 2

	// safeShare is how much of their budget that queue may take calls to. With more,
	// they time out in it. With less, work that needs most of its budget has no headroom.
	safeShare = 0.75

	// Below noQueue times the unloaded latency, growth replaces headroom. With less
	// of either, added capacity goes unused for longer. With more, the limit overshoots.
	noQueue, growth = 1.1, 2.0

	// At deepQueue times the unloaded latency, a short window is enough for a cut.
	// With less, chance causes cuts. With more, calls time out during the wait.
	deepQueue = 3

	// Any other window must be recentSpan long, or have a noise below precise. With
	// more noise, the limit jitters. With less, it follows a change of capacity slowly.
	precise = 0.07

	// If cuts take a limit below collapse times its last settled value, the work may have
	// become slower, and a dip checks. With less, such work starves; with more, dips are wasted.
	// A limit below ownLimit is probably one client's share, whose dip would measure the others.
	collapse, ownLimit = 1.0 / 3, 16
)

// An episode is the state of one overload.
type episode struct {
	outage  bool    // answers stopped without first slowing down, so one prompt answer ends it
	trusted float64 // an unloaded latency that no other client's queue is in
	settled float64 // the limit after the last dip

	calmAt   time.Duration // when there was last room and no queue
	nextDip  time.Duration
	refilled time.Duration // when the queue that the last dip emptied is back
}

// regulate sets the limit from the window's throughput, and reports false if
// that is not known well enough yet.
func (c *controller) regulate(w *window) bool {
	queued := true
	switch {
	case w.slowerThan(deepQueue * c.unloaded):
		c.throughput = w.throughput()
	case w.calls < minCalls || w.span < 2*w.latency() || w.span < recentSpan && w.noise() > precise:
		return false
	default:
		// The second estimate is higher if permits also go to calls that are not
		// measured, such as errors, which need their share of the limit too.
		c.throughput = max(w.throughput(), w.busy()*w.useful()/(w.calls*w.latency()))
		// No call is quicker for being in a queue, so a dip that met one is corrected here.
		c.unloaded = min(c.unloaded, slow*w.area/w.calls)
		queued = w.stuck > 0 || w.latency()*(1+w.noise()) > noQueue*c.unloaded
	}
	if queued {
		c.shed(c.target(headroom))
	} else {
		c.shed(max(c.target(growth), w.busy()+1)) // even work that needs most of its budget gets more
	}
	if e := &c.episode; e.settled >= ownLimit && c.limit < collapse*e.settled && w.slowerThan(slow*c.unloaded) {
		c.startDip(c.limit, maxDips)
	}
	return true
}

// target is factor times what the dependency holds, or as much of that as is safe.
func (c *controller) target(factor float64) float64 {
	holds := c.throughput * c.unloaded
	if c.budget == 0 {
		return factor*holds + spare
	}
	return max(holds, min(factor*holds+spare, c.throughput*safeShare*c.budget))
}

// stall acts on a window in which most calls were stuck, so that its throughput says nothing.
func (c *controller) stall(w *window) {
	begins := !c.overloaded()
	c.shed(min(w.busy()/2, c.throughput*c.unloaded))
	if begins {
		c.episode.outage = c.now >= c.outageAt && c.recent < queueShare*w.latency()
	}
}

// shed sets the limit for an overload. At its start the unloaded latency may be
// out of date, so a dip measures it, unless the ceiling is all that is too low.
func (c *controller) shed(limit float64) {
	if !c.overloaded() {
		c.episode = episode{trusted: c.unloaded}
		c.scheduleDip(dipPeriod)
		if limit < float64(c.ceiling) {
			c.startDip(c.dipLimit(), maxDips)
		}
	}
	c.phase, c.limit = shedding, limit
	c.remember()
}
