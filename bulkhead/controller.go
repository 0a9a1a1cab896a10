package bulkhead

import "time"

// A controller is the adaptive limit without concurrency: it has no lock, queue
// or clock. It is told when each call is admitted, refused or finished, and says
// how many may run.
//
// It picks the calls that say something about the dependency (measure.go), and
// reviews them a window at a time (window.go). While all is well it only watches
// for them to slow down (watch.go). In an overload it sets the limit from the
// throughput and the unloaded latency (regulate.go). That latency cannot be seen
// through a queue, so dips lower the limit for a moment to measure it (dip.go).
//
//	open ──calls slow down──▶ wary ──calls are refused──▶ shedding ◀──▶ easing
//	  ▲                         │                                          │
//	  └────they speed up again──┴────────────30s without an overload───────┘
//
// Times are durations from an arbitrary origin. Estimates are in seconds, and are
// 0 until they are known.
type controller struct {
	ceiling    int
	wallOffset time.Duration // the origin, as a Unix time

	now      time.Duration
	started  bool
	phase    phase
	limit    float64       // outside a dip; unused while open
	forgetAt time.Duration // when to open, unless there is more trouble
	flight   flight
	window   window

	unloaded   float64       // latency with no queue
	throughput float64       // answers a second in the last few windows
	recent     float64       // latency of the last few answers
	budget     float64       // the time that calls have before they are cut off
	lastAnswer time.Duration // when the newest call that has been answered was admitted

	usual    usual
	waryRoom float64 // while wary, the least that the limit may be
	episode  episode // while shedding or easing
	dip      dip
	outageAt time.Duration // the earliest that a stall may be taken for an outage
}

type phase uint8

const (
	open     phase = iota // only the ceiling applies
	wary                  // calls have slowed down, and only so many more may pile up
	shedding              // the limit is what the dependency can take, and callers want more
	easing                // there is room again, but the overload may return
)

// memory is how long trouble is remembered. With less, an overload that comes and
// goes is reported each time. With more, the bulkhead is degraded long after it.
const memory = 30 * time.Second

// A ticket is what the controller needs back when a call finishes.
type ticket struct {
	start  time.Duration
	cohort uint32
	dip    uint32 // the number of the dip that measures the call, or 0
}

// overloaded reports whether an overload is going on or is still remembered.
func (c *controller) overloaded() bool { return c.phase >= shedding }

// steadyLimit is the limit outside a dip.
func (c *controller) steadyLimit() int {
	if c.phase == open || c.limit >= float64(c.ceiling) {
		return c.ceiling
	}
	return max(1, int(c.limit))
}

// allowed is the limit in force.
func (c *controller) allowed() int {
	if c.dip.active() {
		return min(c.dip.limit, c.ceiling)
	}
	return c.steadyLimit()
}

func (c *controller) hasRoom() bool { return c.flight.count() < c.allowed() }

// newestFirst reports whether to serve the queue from its end. Once waiters are
// being refused, some will be in any order. The newest have the most time left,
// and a short deadline has the same chance as a long one.
func (c *controller) newestFirst() bool {
	return c.phase == shedding || c.phase != open && c.window.refused
}

// advance moves time forward. Callers read the clock before they take the lock,
// so now may be a little in the past.
func (c *controller) advance(now time.Duration) {
	if !c.started {
		c.started = true
		c.now, c.flight.since, c.lastAnswer, c.outageAt = now, now, now, now
	}
	if now <= c.now {
		return
	}
	c.window.area += float64(c.flight.count()) * (now - c.now).Seconds()
	c.window.span += (now - c.now).Seconds()
	idle := c.flight.count() == 0 && now-c.now >= minHorizon
	c.now = now
	if c.phase != open && now >= c.forgetAt || c.phase == wary && idle {
		c.open()
	}
}

func (c *controller) remember() { c.forgetAt = c.now + max(memory, c.horizon()) }

func (c *controller) open() {
	c.phase, c.dip.limit, c.episode = open, 0, episode{}
	c.window = window{}
}

// admit records the start of a call, for which there must be room.
func (c *controller) admit(now time.Duration) ticket {
	c.advance(now)
	c.window.admitted++
	return ticket{start: c.now, cohort: c.flight.enter(), dip: c.joinDip()}
}

// refuse records that a call got no permit.
func (c *controller) refuse(now time.Duration) {
	c.advance(now)
	c.window.refused = true
	if c.phase == shedding {
		c.remember()
	}
	c.flight.age(c.now, c.horizon()) // long polls may have filled the limit
}

// finish records the end of a call, and moves the limit if it is time to. Budget
// is the time from the call's admission to its deadline, or 0 if it has none.
func (c *controller) finish(now time.Duration, t ticket, how ending, budget time.Duration) {
	c.advance(now)
	if c.overloaded() && (c.flight.count() > c.allowed() || c.now < c.episode.refilled) {
		c.window = window{} // these calls show an earlier limit
	}
	c.flight.leave(t.cohort)
	c.measure(t, how, budget)
	if c.dip.active() {
		c.reviewDip()
	} else {
		c.reviewWindow()
	}
}
