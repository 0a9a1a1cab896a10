package bulkhead

const (
	// A window needs minSpan seconds and minCalls, and the throughput is a mean of recentSpan
	// seconds. With less, chance moves the limit. With more, an overload is noticed late.
	minSpan, minCalls, recentSpan = 0.05, 10, 0.5

	// A limit holds traffic back if this share of it is in use: mostlyUsed if calls
	// were refused, and fullyUsed if not. With less, one burst starts an overload or
	// prolongs it. With more, a limit of a few permits never seems to be reached.
	mostlyUsed, fullyUsed = 0.7, 0.9
)

// A window is the calls that finished since the limit was last reviewed.
type window struct {
	tally
	span     float64 // seconds
	area     float64 // running calls, integrated over the span
	admitted float64
	refused  bool
}

// busy is the mean number of running calls.
func (w *window) busy() float64 { return w.area / w.span }

func (w *window) throughput() float64 { return w.useful() / w.span }

// reviewWindow moves the limit and starts a new window, if this one has seen enough.
func (c *controller) reviewWindow() {
	w := &c.window
	enough := min(minCalls, float64(max(c.steadyLimit(), spare))) // a low limit would take too long
	if w.span < minSpan || c.dipIfDue() || w.calls < enough {
		return
	}
	switch {
	case w.stalled():
		c.stall(w)
	case c.unloaded == 0:
		c.learnUsual(w)
	case c.saturated(w):
		if !c.regulate(w) {
			return
		}
	case c.overloaded():
		c.phase, c.limit = easing, min(growth*c.limit, float64(c.ceiling))
		if !w.slowerThan(slow * c.unloaded) {
			c.episode.calmAt = c.now
		}
	default:
		c.watch(w)
	}
	if !w.stalled() {
		c.throughput = blend(c.throughput, w.throughput(), w.span/recentSpan)
	}
	c.window = window{}
}

// saturated reports whether callers want more than the dependency can take.
func (c *controller) saturated(w *window) bool {
	limit := float64(c.steadyLimit())
	if c.phase == wary {
		limit = min(max(limit, c.bearable(w)), float64(c.ceiling)) // it may be about to rise
	}
	queued := w.slowerThan(slow * c.unloaded)
	switch {
	case w.refused && w.busy() >= mostlyUsed*limit:
		return true
	case c.phase == shedding:
		return queued || w.busy() >= fullyUsed*limit
	}
	// A client that has room yields to a queue that is no burst, or it would starve the others.
	standing := c.now-c.episode.calmAt > seconds(c.budget)
	return c.phase == easing && queued && (standing || w.busy() > c.bearable(w))
}
