package outage

import (
	"slices"
	"sync"
	"testing"

	"github.com/resilience/resilience/bench/sim"
)

// A sample is one period of one run of an overload.
type sample struct {
	period
	load  sim.Load
	calls sim.Calls // of the whole run

	// The same load with no limiter, and light traffic with no queue either.
	unlimited, unloaded func() sim.Calls
}

func (s sample) arrived() sim.Calls { return s.calls.Arrived(s.from, s.until) }

// A figure is one number about a sample, and its target if it has one.
type figure struct {
	metric
	of func(sample) float64
}

func (f figure) atLeast(limit float64) figure { return figure{f.metric.atLeast(limit), f.of} }
func (f figure) atMost(limit float64) figure  { return figure{f.metric.atMost(limit), f.of} }

// cell is the figure for a table, whose heading names only goodput and p99.
func (f figure) cell(s sample) string {
	switch v := f.of(s); {
	case f.title == useful.title:
		return f.text(v)
	case f.title != slowdown.title:
		return f.text(v) + " " + f.title
	case v > 0:
		return f.text(v)
	}
	return "no p99"
}

// worstOf returns the least favourable of the samples' figures.
func (f figure) worstOf(samples []sample) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = f.of(s)
	}
	if f.better > 0 {
		return slices.Min(values)
	}
	return slices.Max(values)
}

var (
	// useful is goodput over capacity, or over the calls offered if they are fewer.
	useful = figure{metric{title: "goodput", format: "%.0f%%"}, func(s sample) float64 {
		capacity := float64(s.load.StageAt(s.from).Workers) * float64(s.until-s.from) / float64(slowCall)
		return 100 * float64(len(s.calls.Ended(s.from, s.until).Served())) / min(capacity, float64(len(s.arrived())))
	}}
	// slowdown is the p99 of served calls, waiting included, over the unloaded p99.
	slowdown = figure{metric{title: "p99", format: "%.1f×"}, func(s sample) float64 {
		return float64(s.arrived().Served().P99()) / float64(s.unloaded().Served().P99())
	}}

	// kept and delay compare healthy traffic with how it fares under no limiter.
	kept = figure{metric{title: "served", format: "%.1f%%"}, func(s sample) float64 {
		return 100 * s.arrived().Success() / s.unlimited().Success()
	}}
	delay = figure{metric{title: "p99", format: "%.1f×"}, func(s sample) float64 {
		return float64(s.arrived().Served().P99()) / float64(s.unlimited().Served().P99())
	}}

	// These three need no capacity or baseline, and suit any dependency.
	ofAll = figure{metric{title: "served", format: "%.1f%%"}, func(s sample) float64 { return 100 * s.arrived().Success() }}
	rate  = figure{metric{title: "served", format: "%.0f/s"}, func(s sample) float64 {
		return float64(len(s.calls.Ended(s.from, s.until).Served())) / (s.until - s.from).Seconds()
	}}
	tail = figure{metric{title: "p99", format: "%.2fs"}, func(s sample) float64 { return s.arrived().Served().P99().Seconds() }}

	// leastShare is what the client that got least got, over an equal share.
	leastShare = figure{metric{title: "of an equal share for the least served", format: "%.2f"}, func(s sample) float64 {
		served, each := s.arrived().Served(), make([]int, s.load.Clients)
		for _, c := range served {
			each[c.Client]++
		}
		return float64(slices.Min(each)*len(each)) / float64(max(len(served), 1))
	}}
)

func markedServed(which string) figure {
	return figure{metric{title: which + " served", format: "%.0f%%"}, func(s sample) float64 {
		return 100 * s.arrived().Where(func(c sim.Call) bool { return c.Marked }).Success()
	}}
}

// play runs the overload with seeds from 0 to n-1, and returns the samples of
// each of its periods.
func (o overload) play(t *testing.T, n int, l limiter) [][]sample {
	samples := make([][]sample, len(o.periods))
	o.Length += sec // or the last period would hold the waiters served when traffic stops
	for seed := range n {
		o.Seed = uint64(seed)
		calls := o.run(t, l)
		for i, p := range o.periods {
			// The period's stage alone, so that no backlog comes from the one before.
			only := o.StageAt(p.from)
			only.From = 0
			whole, light := o, o
			if p.from > 0 {
				whole.Load = sim.Load{Length: p.until - p.from, Seed: o.Seed, Stages: []sim.Stage{only}}
			}
			light.Load = sim.Load{Length: 20 * sec, Stages: []sim.Stage{{Rate: 250, Work: only.Work}}}
			samples[i] = append(samples[i], sample{p, o.Load, calls, whole.baseline(t), light.baseline(t)})
		}
	}
	return samples
}

func (o overload) baseline(t *testing.T) func() sim.Calls {
	return sync.OnceValue(func() sim.Calls { return o.run(t, noLimiter) })
}
