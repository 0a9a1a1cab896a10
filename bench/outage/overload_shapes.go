package outage

import (
	"time"

	"github.com/resilience/resilience/bench/sim"
)

func on(server sim.Server, l sim.Load) sim.Load {
	l.Server = server
	return l
}

// varying gives every stage of l work with the given mean and sigma.
func varying(mean time.Duration, sigma float64, l sim.Load) sim.Load {
	for i := range l.Stages {
		l.Stages[i].Work = sim.LogNormal(mean, sigma)
	}
	return l
}

func withSpikes(l sim.Load, s sim.Spikes) sim.Load {
	l.Spikes = s
	return l
}

func withLoops(l sim.Load, ours, neighbors int) sim.Load {
	l.Loopers, l.Neighbors = ours, neighbors
	return l
}

// otherShapes are dependencies and traffic that mislead a limiter which expects
// steady calls to workers behind a queue.
var otherShapes = []overload{
	{
		name: "spikes", timeout: 10 * sec, seeds: 10, unlucky: 1,
		Load:    withSpikes(varying(50*ms, 0.25, lasting(60*sec, stage(0, 10, 10))), sim.Spikes{Calls: 300, MinGap: sec, MaxGap: 5 * sec}),
		periods: []period{{"Healthy: 300 calls at once every 1 to 5s, on 10 workers of 50ms; 10s timeout", 0, 60 * sec, []figure{ofAll.atLeast(99.5), tail}}},
	},
	{
		name: "batching", timeout: 60 * sec, seeds: 40,
		Load:    on(sim.Batching, withWork(lasting(240*sec, stage(0, 15, 200)), sim.Uniform(3*sec, 12*sec))),
		periods: []period{{"Healthy: a batching server, 3 to 12s of work, 15 a second from cold; 60s timeout", 0, 240 * sec, []figure{ofAll.atLeast(99.5), tail}}},
	},
	{
		name: "cores", timeout: 2 * sec, seeds: 10,
		Load:    on(sim.Sharing, varying(slowCall, 1, tripled(16, 48*sec))),
		periods: []period{{"3× load on 16 shared cores, σ 1, from 16s in; 2s timeout", 16 * sec, 48 * sec, wants(85, 0)}},
	},
	{
		name: "thrashing", timeout: 2 * sec, seeds: 10,
		Load:    on(sim.Thrashing, varying(slowCall, 0.5, tripled(16, 48*sec))),
		periods: []period{{"The same with σ 0.5, on cores that thrash", 16 * sec, 48 * sec, wants(70, 0)}},
	},
	{
		name: "hundred", seeds: 10,
		Load:    withClients(lasting(54*sec, stage(0, 100, 25), stage(10*sec, 500, 25)), 100),
		periods: []period{{"100 clients of 25 workers, from 12s after load jumps from 0.4× to 2×", 22 * sec, 54 * sec, wants(85, 0)}},
	},
	{
		name: "neighbors", timeout: 5 * sec, seeds: 10,
		Load:    on(sim.Sharing, withLoops(varying(slowCall, 0.5, lasting(80*sec, stage(0, 250, 20))), 0, 100)),
		periods: []period{{"250 a second on 20 shared cores, σ 0.5, beside 100 loops with no limiter; 5s timeout", 16 * sec, 80 * sec, wants(35, 0)}},
	},
	// The price of serving bursts: the longer the timeout, the later shedding starts.
	{
		name: "patient", timeout: 30 * sec, Load: lasting(90*sec, stage(0, 50, 10), stage(10*sec, 150, 10)),
		periods: []period{
			{"Load jumps from 0.5× to 1.5× on 10 workers, with a 30s timeout: the first 40s", 10 * sec, 50 * sec, []figure{useful.atLeast(93), tail}},
			{"The same, over the next 40s", 50 * sec, 90 * sec, []figure{useful.atLeast(93), tail.atMost(1)}},
		},
	},
	{
		name: "patient-clients", timeout: 5 * sec, Load: withClients(lasting(50*sec, stage(0, 100, 20), stage(10*sec, 500, 20)), 10),
		periods: []period{{"Ten clients with a 5s timeout, from 16s after load jumps from 0.5× to 2.5×", 26 * sec, 50 * sec, []figure{useful.atLeast(93), tail.atMost(1.5)}}},
	},
	{
		name: "impatient", timeout: 30 * sec, Load: withMarked(lasting(34*sec, stage(0, 100, 20), stage(10*sec, 600, 20)), 1, hangsUp),
		periods: []period{{"Load jumps from 0.5× to 3×, from callers who cancel 900ms into a 30s timeout: the first 24s", 10 * sec, 34 * sec, wants(75, 0)}},
	},
}

// asBefore is a period in which goodput and p99 may not get worse, by more than
// the retry's unseeded jitter moves them.
func asBefore(title string, from, until time.Duration, perSecond, p99 float64) period {
	return period{title, from, until, []figure{rate.atLeast(0.99 * perSecond), tail.atMost(1.05 * p99)}}
}

// guards keep a change that suits the other rows from costing elsewhere. Their
// figures are the worst of ten seeds at commit 15f7660.
var guards = []overload{
	{
		name: "loop", seeds: 10, Load: withLoops(lasting(24*sec, stage(0, 0, 20)), 80, 0),
		periods: []period{asBefore("80 callers in a closed loop on 20 workers", 0, 24*sec, 198.8, 0.48)},
	},
	{
		name: "crowded-loop", seeds: 10, Load: withLoops(lasting(32*sec, stage(0, 0, 20)), 300, 0),
		periods: []period{asBefore("300 of them, whose queue would outlast the timeout, from 8s in", 8*sec, 32*sec, 192.7, 0.22)},
	},
	{
		name: "refusing", seeds: 10, Load: on(sim.Refusing, lasting(24*sec, stage(0, 100, 20), stage(8*sec, 600, 20))),
		periods: []period{asBefore("Load jumps from 0.5× to 3× on 20 workers with no queue, which refuse the rest", 8*sec, 24*sec, 194.6, 0.28)},
	},
	{
		name: "autoscaled", seeds: 10,
		Load:    lasting(40*sec, stage(0, 100, 20), stage(8*sec, 500, 20), stage(18*sec, 500, 35), stage(28*sec, 500, 65)),
		periods: []period{asBefore("Load jumps to 500 a second, and 20 workers become 35 and then 65, 10s apart", 8*sec, 40*sec, 350.2, 0.59)},
	},
	{
		name: "autoscaled-slow", timeout: 10 * sec, seeds: 10,
		Load:    varying(sec, 0.25, lasting(150*sec, stage(0, 10, 20), stage(30*sec, 50, 20), stage(70*sec, 50, 35), stage(110*sec, 50, 65))),
		periods: []period{asBefore("The same with 1s calls, 50 a second, 40s apart; 10s timeout", 30*sec, 150*sec, 29.8, 9.11)},
	},
	{
		name: "cores-rising", timeout: 2 * sec, seeds: 10,
		Load: on(sim.Sharing, varying(slowCall, 0.5, lasting(42*sec, stage(0, 80, 16), stage(10*sec, 480, 16)))),
		periods: []period{
			asBefore("Load jumps from 0.5× to 3× on 16 shared cores, σ 0.5: the first 8s; 2s timeout", 10*sec, 18*sec, 62.6, 1.99),
			asBefore("The same, over the next 24s", 18*sec, 42*sec, 152.8, 0.98),
		},
	},
}
