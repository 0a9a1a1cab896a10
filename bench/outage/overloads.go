package outage

import (
	"context"
	"slices"
	"time"

	"github.com/resilience/resilience/bench/sim"
	"github.com/resilience/resilience/bulkhead"
)

// An overload is a shape of traffic that one adaptive limiter must handle with
// no option changed. Some are healthy, and must be left alone.
type overload struct {
	name string
	sim.Load
	timeout time.Duration // 0 for the shared setting
	long    bool          // too long for every run of the tests
	seeds   int           // that a thorough run tries; 0 for the usual number
	unlucky int           // how many of those may miss a target
	periods []period
}

// A period is a stretch of an overload, and one line of the table.
type period struct {
	title       string
	from, until time.Duration
	figures     []figure
}

// usualWork is what a worker does for one attempt, so 50 workers serve 500 a second.
var usualWork = sim.LogNormal(slowCall, 0.25)

// stage is a stage with the usual work.
func stage(from time.Duration, rate float64, workers int) sim.Stage {
	return sim.Stage{From: from, Rate: rate, Workers: workers, Work: usualWork}
}

func lasting(length time.Duration, stages ...sim.Stage) sim.Load {
	return sim.Load{Length: length, Stages: stages}
}

// tripled is three times the load that the workers can take, from a cold start.
func tripled(workers int, length time.Duration) sim.Load {
	return lasting(length, stage(0, 30*float64(workers), workers))
}

func withWork(l sim.Load, work sim.Behavior) sim.Load {
	l.Stages[len(l.Stages)-1].Work = work
	return l
}

func withClients(l sim.Load, clients int) sim.Load {
	l.Clients = clients
	return l
}

func withMarked(l sim.Load, share float64, mark func(context.Context) (context.Context, context.CancelFunc)) sim.Load {
	l.Marked, l.Mark = share, mark
	return l
}

func high(ctx context.Context) (context.Context, context.CancelFunc) {
	return bulkhead.Prioritize(ctx, bulkhead.High), func() {}
}

func within2s(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, 2*sec)
}

func hangsUp(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	time.AfterFunc(900*ms, cancel)
	return ctx, cancel
}

// wants lists the usual two figures. A p99 of 0 has no target.
func wants(goodput, p99 float64, more ...figure) []figure {
	latency := slowdown
	if p99 > 0 {
		latency = slowdown.atMost(p99)
	}
	return append([]figure{useful.atLeast(goodput), latency}, more...)
}

// unharmed is an overload that is none.
func unharmed(name, title string, l sim.Load) overload {
	return overload{name: name, Load: l, periods: []period{{"Healthy: " + title, 0, l.Length, []figure{kept.atLeast(99.9), delay.atMost(1.1)}}}}
}

// Periods last a multiple of 8s where they can, to hold a fair number of dips.
var overloads = slices.Concat(queueing, otherShapes, guards)

// queueing are steady traffic to workers behind a queue.
var queueing = []overload{
	{name: "50", Load: tripled(50, 26*sec), periods: []period{{"3× load on 50 workers, from 10s in", 10 * sec, 26 * sec, wants(93, 1.5)}}},
	{name: "50-later", Load: tripled(50, 616*sec), long: true, seeds: 1, periods: []period{{"The same after 10 minutes", 600 * sec, 616 * sec, wants(93, 1.5)}}},
	{name: "400", Load: tripled(400, 18*sec), long: true, periods: []period{{"3× load on 400 workers", 10 * sec, 18 * sec, wants(93, 1.5)}}},
	{name: "4", Load: tripled(4, 106*sec), periods: []period{{"3× load on 4 workers", 10 * sec, 106 * sec, wants(93, 2.3)}}},
	{name: "jump", Load: lasting(24*sec, stage(0, 250, 50), stage(10*sec, 1500, 50)), periods: []period{
		{"Load jumps from 0.5× to 3×: the first 10s", 10 * sec, 20 * sec, wants(93, 0)},
		{"The same, from 6s after the jump", 16 * sec, 24 * sec, wants(93, 1.8)},
	}},
	{name: "capacity", Load: lasting(70*sec, stage(0, 400, 48), stage(10*sec, 400, 12), stage(34*sec, 400, 48)), periods: []period{
		{"Capacity falls to a quarter, at 83% load", 10 * sec, 34 * sec, wants(90, 0)},
		{"The same, from 6s after the fall", 16 * sec, 32 * sec, wants(93, 1.8)},
		{"Capacity returns: the first 10s", 34 * sec, 44 * sec, wants(90, 0)}, // 92% if a dip has just begun
		{"The same, over 24s", 34 * sec, 58 * sec, wants(93, 0)},
		{"The same, from 3s after the return", 37 * sec, 70 * sec, []figure{kept.atLeast(100), delay}},
	}},
	{name: "errors", Load: withWork(tripled(50, 26*sec), sim.Mix(0.3, sim.Fails(0), usualWork)), periods: []period{
		{"3× load, and 30% of attempts fail at once", 10 * sec, 26 * sec, wants(93, 1.5)},
	}},
	// Clients that share a dependency go wrong rarely but badly, so a few seeds show little.
	{name: "clients", Load: withClients(tripled(50, 42*sec), 10), seeds: 20, unlucky: 1, periods: []period{
		{"Ten clients, 3× load in all", 10 * sec, 42 * sec, wants(93, 3, leastShare.atLeast(0.4))},
	}},
	{name: "priority", Load: withMarked(tripled(50, 26*sec), 0.2, high), periods: []period{
		{"3× load, a fifth of it `High`", 10 * sec, 26 * sec, wants(93, 0, markedServed("of those").atLeast(95))},
	}},
	{name: "deadlines", Load: withMarked(tripled(20, 26*sec), 0.5, within2s), timeout: 5 * sec, periods: []period{
		{"3× load, half with 2s deadlines and half with 5s", 10 * sec, 26 * sec, wants(93, 0, markedServed("of the 2s calls").atLeast(28))},
	}},
	{name: "hang-up", Load: withMarked(tripled(20, 26*sec), 1, hangsUp), timeout: 30 * sec, periods: []period{
		{"3× load from callers who cancel after 900ms", 10 * sec, 26 * sec, wants(93, 0)},
	}},
	{name: "tenfold", Load: lasting(20*sec, stage(0, 250, 50), stage(10*sec, 5000, 50)), long: true, seeds: 1, periods: []period{
		{"Load jumps from 0.5× to 10×: the first 10s", 10 * sec, 20 * sec, wants(70, 0)},
	}},
	unharmed("cold", "a cold start at 80% load", lasting(10*sec, stage(0, 400, 50))),
	unharmed("burst", "a tenfold burst within capacity", lasting(20*sec, stage(0, 40, 50), stage(10*sec, 400, 50), stage(15*sec, 40, 50))),
	unharmed("mixed", "calls of 2ms and 200ms", withWork(lasting(20*sec, stage(0, 400, 50)), sim.Mix(0.5, sim.LogNormal(2*ms, 0.25), sim.LogNormal(200*ms, 0.25)))),
	unharmed("slower", "latency rises 5× for good", withWork(lasting(25*sec, stage(0, 400, 0), stage(10*sec, 400, 0)), sim.LogNormal(5*slowCall, 0.25))),
}

// plotted is an overload from start to end, for the picture.
var plotted = overload{Load: lasting(45*sec, stage(0, 250, 50), stage(5*sec, 1500, 50), stage(35*sec, 250, 50))}
