package outage

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/resilience/resilience/bench/sim"
)

// randomOverload draws a dependency and its traffic. The load is calm for the
// first quarter of the run, unless it starts cold, and then any from a fifth of
// the capacity to three times it. Half-way through there may be a surprise.
func randomOverload(seed uint64) overload {
	r := rand.New(rand.NewPCG(seed, 3))
	spanning := func(least, most float64) float64 { return least * math.Pow(most/least, r.Float64()) }
	var (
		server   = sim.Server(r.IntN(int(sim.Batching) + 1))
		workers  = int(spanning(4, 64))
		capacity = spanning(20, 200) // calls a second
		mean     = time.Duration(float64(workers) / capacity * float64(sec))
		sigma    = spanning(0.1, 1)
		timeout  = time.Duration(spanning(8, 60) * float64(mean))
		load     = spanning(0.2, 3)
		length   = max(40*sec, 12*timeout)
		work     = sim.LogNormal(mean, sigma)
	)
	o := overload{timeout: timeout, Load: sim.Load{Server: server, Seed: seed, Length: length}}
	o.name = fmt.Sprintf("%v, %d workers of %v, σ %.1f, timeout %v, load %.1f×", server, workers, mean.Round(ms), sigma, timeout.Round(ms), load)
	busy := sim.Stage{Rate: load * capacity, Workers: workers, Work: work}
	if r.IntN(3) > 0 {
		o.Stages, busy.From = []sim.Stage{{Rate: min(load, 0.4) * capacity, Workers: workers, Work: work}}, length/4
	} else {
		o.name += " from cold"
	}
	o.Stages = append(o.Stages, busy)

	busy.From = length / 2
	switch r.IntN(4) {
	case 1:
		drain := time.Duration(spanning(0.05, 0.4) * float64(timeout))
		o.Spikes = sim.Spikes{Calls: int(drain.Seconds() * capacity), MinGap: 2 * drain, MaxGap: 8 * drain}
		o.name += fmt.Sprintf(", spikes of %d", o.Spikes.Calls)
	case 2:
		slower := spanning(2, 5)
		busy.Work = sim.Mix(0.3, sim.LogNormal(time.Duration(slower*float64(mean)), sigma), work)
		o.Stages = append(o.Stages, busy)
		o.name += fmt.Sprintf(", 30%% of calls become %.1f× slower", slower)
	case 3:
		pause, paused := time.Duration(spanning(0.05, 0.5)*float64(timeout)), busy
		paused.Paused, busy.From = true, busy.From+pause
		o.Stages = append(o.Stages, paused, busy)
		o.name += fmt.Sprintf(", a pause of %v", pause.Round(ms))
	}
	return o
}

// randomCases is how many dependencies the report and a thorough run draw.
const randomCases = 400

// A duel is the share of calls that one random dependency served behind the
// standard pipeline, and behind none.
type duel struct {
	overload
	ours, none float64
}

func duels(t *testing.T, n int) []duel {
	all := make([]duel, n)
	for seed := range all {
		o := randomOverload(uint64(seed))
		all[seed] = duel{o, o.run(t, adaptiveBulkhead).Success(), o.run(t, noLimiter).Success()}
	}
	return all
}

// healthy reports whether the dependency needed no limiter.
func (d duel) healthy() bool { return d.none >= 0.99 }

func (d duel) ratio() float64 { return d.ours / d.none }

// lost reports whether the limiter cost more than chance explains, or in an
// overload more than chance and its dips do.
func (d duel) lost() bool { return d.ratio() < 0.95 || d.healthy() && d.ratio() < 0.995 }

// duelTable sums up the duels by the dependency's health and kind.
func duelTable(all []duel) string {
	lines := [][]string{{"Dependency", "Cases", "Served", "With no limiter", "Cases that fell short", "The worst, against no limiter"}}
	for _, health := range []string{"Healthy", "Overloaded"} {
		for server := range sim.Batching + 1 {
			group := slices.DeleteFunc(slices.Clone(all), func(d duel) bool { return d.Server != server || d.healthy() != (health == "Healthy") })
			if len(group) == 0 {
				continue
			}
			var ours, none float64
			lost := 0
			for _, d := range group {
				ours, none = ours+d.ours, none+d.none
				if d.lost() {
					lost++
				}
			}
			worst := slices.MinFunc(group, func(a, b duel) int { return cmp.Compare(a.ratio(), b.ratio()) })
			percent := func(sum float64) string { return fmt.Sprintf("%.1f%%", 100*sum/float64(len(group))) }
			lines = append(lines, []string{
				fmt.Sprintf("%s, %v", health, server), fmt.Sprint(len(group)), percent(ours), percent(none),
				fmt.Sprint(lost), fmt.Sprintf("%.1f%% against %.1f%%", 100*worst.ours, 100*worst.none),
			})
		}
	}
	return markdown(lines)
}
