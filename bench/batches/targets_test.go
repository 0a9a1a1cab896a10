package batches

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/resilience/resilience/batch"
)

var thorough = flag.Bool("thorough", false, "run every scenario with ten seeds, the report, and ten million items")

const outage = 30 * time.Second

// A target is what every seed of a scenario must meet. A 0 sets no bound, except
// that lost, the failed items that could have succeeded, is always bounded.
type target struct {
	scenario
	lost           int
	time, attempts float64
	mostAttempts   int
}

var targets = []target{
	{scenario{name: "healthy"}, 0, 1.15, 1.02, 0},
	{scenario{name: "only 4 workers", workers: 4}, 0, 1.15, 1.02, 0},
	{scenario{name: "a 30s outage", outage: outage}, 0, 1.25, 1.05, 0},
	{scenario{name: "a quota that the job was not told", quota: tokenBucket(quota)}, 0, 1.25, 1.25, 0},
	{scenario{name: "the same quota, with a rate limiter", quota: tokenBucket(quota), told: true}, 0, 1.1, 1.01, 0},
	{scenario{name: "one item in 100 always fails", oneIn: 100}, 0, 1.5, 0, 9},
	{scenario{name: "a 30s outage, and items are writes", outage: outage, write: true}, 300, 0, 0, 1},
}

// variants show that the rules are not fitted to the scenarios above.
var variants = []target{
	{scenario{name: "a 30s hang", outage: outage, hangs: true}, 0, 1.25, 1.05, 0},
	{scenario{name: "a 30s outage that drains the queue, and writes", outage: outage, drains: true, write: true}, 300, 1.25, 0, 1},
	{scenario{name: "a 31s outage", outage: outage + time.Second}, 0, 1.25, 1.05, 0},
	{scenario{name: "a 4-minute outage", outage: 4 * time.Minute}, 0, 1.25, 1.05, 0},
	{scenario{name: "a 30s outage, `WithWorkers(64)`", outage: outage, ceiling: 64}, 0, 1.25, 1.05, 0},
	{scenario{name: "a 30s outage, `WithWorkers(16)`", outage: outage, ceiling: 16}, 0, 0, 1.05, 0},
	{scenario{name: "a 30s outage, `WithWorkers(4)`", outage: outage, ceiling: 4}, 10, 0, 1.05, 0},
	{scenario{name: "an untold quota with a burst of 10", quota: tokenBucket(10)}, 0, 1.25, 1.25, 0},
	{scenario{name: "an untold quota in fixed windows", quota: fixedWindow}, 0, 1.25, 1.25, 0},
	{scenario{name: "one item in 100 fails at once", oneIn: 100, atOnce: true}, 0, 1.5, 0, 9},
	{scenario{name: "one item in 20 always fails", oneIn: 20}, 0, 0, 0, 9},
	{scenario{name: "only 4 workers, and items are writes", workers: 4, write: true}, 0, 1.15, 0, 1},
}

var neverBack = scenario{name: "it never comes back", outage: forever}

func seeds() uint64 {
	if *thorough {
		return 10
	}
	return 1
}

func TestTargets(t *testing.T) {
	all := targets
	if *thorough {
		all = slices.Concat(targets, variants)
	}
	for _, want := range all {
		t.Run(want.name, func(t *testing.T) {
			for seed := range seeds() {
				o := want.run(t, seed, withBatch)
				t.Logf("seed %d: %s", seed, o)
				if o.err != nil || o.reported != items {
					t.Errorf("seed %d: reported %d items, and returned %v", seed, o.reported, o.err)
				}
				if o.failed-o.bad > want.lost || want.oneIn > 0 && o.bad != items/want.oneIn ||
					over(o.time, want.time) || over(o.attempts, want.attempts) || over(o.mostAttempts, want.mostAttempts) {
					t.Errorf("seed %d: got %s, want %+v", seed, o, want)
				}
			}
		})
	}
}

func over[N int | float64](got, bound N) bool { return bound > 0 && got > bound }

func TestStopsAtItsPatience(t *testing.T) {
	const patience, workers = 5 * time.Minute, 256
	for seed := range seeds() {
		o := neverBack.run(t, seed, withBatch)
		if late := o.took - outageStart - patience; !errors.Is(o.err, batch.ErrStalled) || late.Abs() > time.Second || o.failed > workers {
			t.Errorf("seed %d: returned %v after %v, with %d failed items", seed, o.err, o.took, o.failed)
		}
	}
}

func (o outcome) String() string {
	took := fmt.Sprintf("%.2f×", o.time)
	if o.time < 0.5 {
		took = o.took.Round(time.Second).String()
	}
	return fmt.Sprintf("%d, %s, %.3f (%d)", o.failed, took, o.attempts, o.mostAttempts)
}

// worst returns each figure's worst over n seeds.
func (s scenario) worst(t *testing.T, n uint64, job runner) (w outcome) {
	for seed := range n {
		o := s.run(t, seed, job)
		w = outcome{
			failed: max(w.failed, o.failed), took: max(w.took, o.took), time: max(w.time, o.time),
			attempts: max(w.attempts, o.attempts), mostAttempts: max(w.mostAttempts, o.mostAttempts),
		}
	}
	return w
}

// bestLimit finds the errgroup's limit with the fewest failed items. Of those within
// 2% of the quickest it takes the lowest, which sends the fewest attempts.
func (s scenario) bestLimit(t *testing.T) (best int) {
	var least outcome
	for _, limit := range []int{4, 8, 11, 16, 32, 50, 64, 128, 256} {
		o := s.run(t, 0, withErrgroup(limit))
		if best == 0 || cmp.Or(cmp.Compare(o.failed, least.failed), cmp.Compare(o.time, 0.98*least.time)) < 0 {
			best, least = limit, o
		}
	}
	return best
}

func TestReport(t *testing.T) {
	if !*thorough {
		t.Skip("needs -thorough")
	}
	const guess, peerSeeds = 32, 3
	fmt.Println("| Case | `batch` | errgroup of 32 | errgroup at its best | Its limit |\n|---|---|---|---|--:|")
	for _, s := range targets {
		best := s.bestLimit(t)
		fmt.Printf("| %s | %s | %s | %s | %d |\n", s.name, s.worst(t, seeds(), withBatch),
			s.worst(t, peerSeeds, withErrgroup(guess)), s.worst(t, peerSeeds, withErrgroup(best)), best)
	}
	// Every limit fails every item that is left, so none is best.
	fmt.Printf("| %s | %s | %s | | |\n", neverBack.name, neverBack.worst(t, seeds(), withBatch), neverBack.worst(t, 1, withErrgroup(guess)))
	fmt.Println("\n| Case | `batch` |\n|---|---|")
	for _, s := range variants {
		fmt.Printf("| %s | %s |\n", s.name, s.worst(t, seeds(), withBatch))
	}
}
