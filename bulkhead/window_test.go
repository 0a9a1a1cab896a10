package bulkhead

import (
	"cmp"
	"testing"

	"github.com/resilience/resilience/internal/testkit"
)

// seen describes a window. By default it is a second with 500 calls, and as many
// running as their latency explains.
type seen struct {
	span, calls, stuck, admitted    float64
	latency, spread, busy, quickest float64
	refused                         bool
}

// showTo has c review the window, and reports whether it started the next.
func (s seen) showTo(c *controller) (reviewed bool) {
	span, calls := cmp.Or(s.span, 1), cmp.Or(s.calls, 500)
	busy := cmp.Or(s.busy, calls*s.latency/span)
	c.flight.newer = int(busy)
	c.window = window{tallyOf(calls, s.stuck, s.latency, s.spread), span, busy * span, cmp.Or(s.admitted, calls), s.refused}
	c.window.quickest = cmp.Or(s.quickest, s.latency)
	c.reviewWindow()
	return c.window.span == 0
}

type windowCase struct {
	name string
	c    *controller
	seen seen
	want summary
}

func checkWindows(t *testing.T, cases []windowCase) {
	t.Helper()
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			tc.seen.showTo(tc.c)
			expect(t, tc.c, tc.want)
		})
	}
}

func TestWhatAWindowDoesWhileOpen(t *testing.T) {
	checkWindows(t, []windowCase{
		{"the first gives the unloaded latency", known(open, 0, func(c *controller) { c.unloaded = 0 }), seen{latency: 0.3}, summary{open, 1000, 0, 0.3}},
		{"early ones weigh more", known(open, 0, func(c *controller) { c.usual.watched = 1 }), seen{latency: 0.12}, summary{open, 1000, 0, 0.11}},
		{"a little slower", known(open, 0), seen{latency: 0.149}, summary{open, 1000, 0, 0.10245}},
		{"slow", known(open, 0), seen{latency: 0.152, busy: 100}, summary{wary, 169, 0, 0}},
		{"slow, perhaps by chance", known(open, 0), seen{latency: 0.2, calls: 10, spread: 1}, summary{open, 1000, 0, 0.105}},
		{"slow and piling up", known(open, 0), seen{latency: 0.2, admitted: 810}, summary{wary, 100, 0, 0}},
		{"slow and piling up, perhaps by chance", known(open, 0), seen{latency: 0.2, admitted: 800}, summary{wary, 169, 0, 0}},
		{"piling up only because answers paused", known(open, 0), seen{latency: 0.2, calls: 200, busy: 100, admitted: 500}, summary{wary, 169, 0, 0}},
		{"piling up, with latencies unalike", known(open, 0), seen{latency: 0.2, spread: 0.025, admitted: 900}, summary{wary, 169, 0, 0}},
		{"piling up, with time to serve them", known(open, 0, within(4)), seen{latency: 0.2, admitted: 900}, summary{wary, 666, 0, 0}},
		{"half are stuck", known(open, 0, within(30)), seen{latency: 1, calls: 400, stuck: 200}, summary{wary, 584, 0, 0}},
		{"most are stuck", known(open, 0), seen{latency: 1, calls: 480, stuck: 241}, summary{shedding, 50, 30, 0}},
		{"refusing at the ceiling", known(open, 0, func(c *controller) { c.ceiling = 50 }), seen{latency: 0.1, refused: true}, summary{shedding, 50, 0, 0}},
	})
}

func TestWhatAWindowDoesWhileWary(t *testing.T) {
	varied := func(c *controller) { c.usual.spread = 1 }
	checkWindows(t, []windowCase{
		{"quick again", known(wary, 169), seen{latency: 0.14}, summary{open, 1000, 0, 0.102}},
		{"a queue is not learned", known(wary, 169), seen{latency: 0.3}, summary{wary, 169, 0, 0}},
		{"slower work, which varies more", known(wary, 169), seen{latency: 0.512, spread: 0.06, busy: 168}, summary{wary, 388, 0, 0.1206}},
		{"far slower work", known(wary, 169), seen{latency: 2, spread: 0.06, busy: 168}, summary{wary, 718, 0, 0.195}},
		{"far slower work, with time for it", known(wary, 169, within(3.6)), seen{latency: 2, spread: 0.06, busy: 168}, summary{wary, 851, 0, 0.195}},
		{"slower work, with a call stuck", known(wary, 169), seen{latency: 0.512, spread: 0.06, busy: 168, stuck: 1}, summary{wary, 169, 0, 0}},
		{"a queue for work that varies widely", known(wary, 169, varied), seen{latency: 0.512, spread: 0.07, busy: 168}, summary{wary, 169, 0, 0}},
		{"some calls are still quick", known(wary, 169, varied), seen{latency: 0.512, spread: 0.07, busy: 168, quickest: 0.09}, summary{wary, 388, 0, 0.1206}},
		{"refusing", known(wary, 110), seen{latency: 0.2, refused: true}, summary{shedding, 64, 30, 0}},
		{"refusing, when more could be served in time", known(wary, 110, within(1)), seen{latency: 0.2, refused: true}, summary{wary, 166, 0, 0}},
		{"refusing, with a deep queue", known(wary, 200), seen{latency: 0.4, span: 0.1, calls: 40, busy: 200, refused: true}, summary{shedding, 52, 24, 0}},
	})
}

func TestWhatAWindowDoesInAnOverload(t *testing.T) {
	settledAt := func(limit float64) func(*controller) { return func(c *controller) { c.episode.settled = limit } }
	due := func(recent float64) func(*controller) {
		return func(c *controller) { c.episode.nextDip, c.recent = present, recent }
	}
	checkWindows(t, []windowCase{
		{"steady", known(shedding, 64), seen{latency: 0.128}, summary{shedding, 64, 0, 0}},
		{"capacity falls", known(shedding, 64), seen{latency: 0.2, calls: 300}, summary{shedding, 39, 0, 0}},
		{"errors take permits too", known(shedding, 64), seen{latency: 0.128, calls: 400, busy: 64}, summary{shedding, 64, 0, 0}},
		{"stuck calls are no throughput", known(shedding, 100), seen{latency: 0.2, stuck: 200}, summary{shedding, 39, 0, 0}},
		{"no queue", known(shedding, 64), seen{latency: 0.1, calls: 642}, summary{shedding, 130, 0, 0}},
		{"no queue, but a call is stuck", known(shedding, 64), seen{latency: 0.1, calls: 640, stuck: 38}, summary{shedding, 77, 0, 0}},
		{"far quicker than unloaded", known(shedding, 65, func(c *controller) { c.unloaded = 0.8 }), seen{latency: 0.125}, summary{shedding, 189, 0, 0.1875}},
		{"a near timeout", known(shedding, 64, within(0.15)), seen{latency: 0.128}, summary{shedding, 56, 0, 0}},
		{"a very near timeout", known(shedding, 60, within(0.12)), seen{latency: 0.115, calls: 505}, summary{shedding, 50, 0, 0}},
		{"a very near timeout, and no queue", known(shedding, 4, within(0.12)), seen{latency: 0.1, calls: 40}, summary{shedding, 5, 0, 0}},
		{"stalled again", known(shedding, 64), seen{latency: 1, calls: 64, stuck: 64}, summary{shedding, 32, 0, 0}},
		{"cuts do not help", known(shedding, 20, settledAt(64)), seen{latency: 0.4, calls: 50}, summary{shedding, 8, 8, 0}},
		{"a cut that is not deep", known(shedding, 20, settledAt(24)), seen{latency: 0.4, calls: 50}, summary{shedding, 8, 0, 0}},
		{"a deep cut that helped", known(shedding, 7, settledAt(64)), seen{latency: 0.14, calls: 50}, summary{shedding, 8, 0, 0}},
		{"cuts to a small share", known(shedding, 4, settledAt(15)), seen{latency: 0.4, calls: 10}, summary{shedding, 3, 0, 0}},
		{"refusing, with no queue to keep permits busy", known(shedding, 90), seen{latency: 0.128, refused: true}, summary{shedding, 64, 0, 0}},
		{"refusing a burst", known(shedding, 92), seen{latency: 0.128, refused: true}, summary{easing, 184, 0, 0}},
		{"room", known(shedding, 64), seen{latency: 0.114}, summary{easing, 128, 0, 0}},
		{"room, in other clients' queue", known(easing, 500), seen{latency: 0.2}, summary{shedding, 64, 0, 0}},
		{"room, in a burst's queue", known(easing, 500, within(2)), seen{latency: 0.2}, summary{easing, 1000, 0, 0}},
		{"room, in a queue that has outlasted a burst", known(easing, 500, within(0.9)), seen{latency: 0.2}, summary{shedding, 64, 0, 0}},
		{"a dip is due", known(shedding, 64, due(0.15)), seen{latency: 0.128}, summary{shedding, 64, 30, 0}},
		{"a dip is due, with no queue", known(easing, 600, due(0.119)), seen{latency: 0.1}, summary{easing, 1000, 0, 0}},
	})
}

func TestWhenAWindowHasSeenEnough(t *testing.T) {
	for _, tc := range []struct {
		name string
		c    *controller
		seen seen
		want bool
	}{
		{"the least", known(open, 0), seen{latency: 0.1, calls: 10, span: 0.05}, true},
		{"too few calls", known(open, 0), seen{latency: 0.1, calls: 9}, false},
		{"too short", known(open, 0), seen{latency: 0.1, span: 0.049}, false},
		{"a low limit", known(shedding, 1), seen{latency: 1, calls: 2, stuck: 2}, true},
		{"one call", known(shedding, 1), seen{latency: 1, calls: 1, stuck: 1}, false},
		{"too few to regulate", known(shedding, 1), seen{latency: 0.12, calls: 9}, false},
		{"under two calls' time", known(shedding, 64), seen{latency: 0.128, calls: 125, span: 0.25}, false},
		{"short but precise", known(shedding, 64), seen{latency: 0.128, calls: 150, span: 0.3, spread: 0.7}, true},
		{"short and noisy", known(shedding, 64), seen{latency: 0.128, calls: 150, span: 0.3, spread: 0.8}, false},
		{"noisy but long", known(shedding, 64), seen{latency: 0.128, calls: 250, span: 0.5, spread: 5}, true},
		{"a deep queue, perhaps by chance", known(shedding, 64), seen{latency: 0.4, calls: 10, span: 0.1, spread: 0.7, busy: 64}, false},
	} {
		testkit.Equal(t, tc.name, tc.seen.showTo(tc.c), tc.want)
	}
}

func TestWhenAStallIsTakenForAnOutage(t *testing.T) {
	for name, tc := range map[string]struct {
		c    *controller
		want bool
	}{
		"answers stopped":            {known(open, 0), true},
		"answers slowed and stopped": {known(open, 0, func(c *controller) { c.recent = 0.5 }), false},
		"answers stopped again":      {known(open, 0, func(c *controller) { c.outageAt = present + 1 }), false},
		"in an overload":             {known(shedding, 64), false},
	} {
		seen{latency: 1, calls: 100, stuck: 100}.showTo(tc.c)
		testkit.Equal(t, name, tc.c.episode.outage, tc.want)
	}
}

func TestAWindowUpdatesTheEstimates(t *testing.T) {
	c := known(open, 0)
	seen{span: 0.25, calls: 100, latency: 0.12, spread: 0.86}.showTo(c)
	testkit.Equal(t, "throughput, usual rate and spread",
		[]float64{c.throughput, c.usual.rate, c.usual.spread}, []float64{450, 498.75, 0.07}, approx)
}

func TestEachSlowWindowIsRemembered(t *testing.T) {
	for _, p := range []phase{open, wary, shedding} {
		c := known(p, 100)
		seen{latency: 0.2}.showTo(c)
		testkit.Equal(t, "forgotten at", c.forgetAt, present+30*sec)
	}
}
