package bulkhead

import "math"

const (
	// slow is the multiple of the unloaded latency that suggests a queue. With less,
	// the queue that headroom allows counts. With more, calls pile up unnoticed.
	slow = 1.5

	// queueShare is how much of their budget calls may spend in the dependency's queue
	// before any is shed. With less, bursts that would have been served are shed.
	// With more, calls time out at the start of a real overload.
	queueShare = 1.0 / 3

	// usualSpan is how many seconds the usual figures are a mean of. With less, a
	// slowly growing queue becomes usual. With more, they lag a lasting change.
	usualSpan = 20

	// Latencies with a spread below alike, or that vary less than variesMore times as
	// much as usual, may come from a queue. With less, a queue is allowed to grow as
	// if the work were slower. With more, slower work is shed.
	alike, variesMore = 0.02, 2

	// chance is how many standard deviations of a count a limit leaves room for. With
	// fewer, steady traffic is refused. With more, a small dependency's queue is longer.
	chance = 4
)

// usual is what the traffic is like while nothing is queued.
type usual struct {
	watched    float64 // for how many seconds
	rate       float64 // calls a second
	spread     float64
	throughput float64 // just before calls slowed down
}

// watch acts on a window outside an overload. If calls are slow it bounds how many
// pile up, but sheds nothing yet: this may be a burst, or work that takes longer.
func (c *controller) watch(w *window) {
	if !w.slowerThan(slow * c.unloaded) {
		c.phase = open
		c.learnUsual(w)
		return
	}
	u, running := &c.usual, float64(c.flight.count())
	if c.phase == open {
		c.phase, c.waryRoom, u.throughput = wary, roomFor(max(w.busy(), running)), c.throughput
	}
	// A queue adds about the same wait to every call. So none is quick, and their
	// latencies vary by no more milliseconds than usual. Slower work varies more.
	ratio := w.latency() / c.unloaded
	varied := w.quickest < c.unloaded || w.spread()*ratio*ratio >= variesMore*u.spread
	surge := w.admitted > slow*max(w.calls, u.throughput*w.span)+chance/2*math.Sqrt(w.admitted)
	switch {
	case w.spread() < alike && surge: // plainly a queue, so leave no room for chance
		c.waryRoom = min(c.waryRoom, running)
	case w.spread() >= alike && varied && w.stuck == 0: // slower work: leave room for the earlier traffic
		latency := min(w.latency(), max(longPoll*c.unloaded, queueShare*c.budget))
		c.waryRoom = max(c.waryRoom, roomFor(max(u.rate, u.throughput)*latency))
		c.unloaded = blend(c.unloaded, w.latency(), w.span/usualSpan) // so a lasting change becomes usual
	}
	c.limit = max(c.waryRoom, c.bearable(w))
	c.remember()
}

func (c *controller) learnUsual(w *window) {
	u := &c.usual
	u.watched = min(u.watched+w.span, usualSpan)
	c.unloaded = blend(c.unloaded, w.latency(), w.span/u.watched)
	u.rate = blend(u.rate, w.admitted/w.span, w.span/u.watched)
	u.spread = blend(u.spread, w.spread(), w.span/u.watched)
}

// bearable is how many calls the dependency can finish in queueShare of their budget.
func (c *controller) bearable(w *window) float64 {
	if w.stuck > 0 {
		return 0
	}
	return w.throughput() * queueShare * c.budget
}

// roomFor is a limit that a mean of n running calls does not reach by chance.
func roomFor(n float64) float64 { return headroom*n + chance*(math.Sqrt(n)+1) }
