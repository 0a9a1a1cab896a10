package outage

import (
	"testing"

	"github.com/resilience/resilience/bench/sim"
)

// On a healthy dependency the standard pipeline serves what no limiter would, and
// on an overloaded one no less. That holds for all but a few dependencies, and
// those lose little. The exception is an overloaded batching server, where a
// shorter queue does cost throughput.
func TestALimiterIsNoWorseThanNoneOnRandomDependencies(t *testing.T) {
	n := randomCases / 10
	if testSeeds(t) > 1 {
		n = randomCases
	}
	all, lost := duels(t, n), 0
	for _, d := range all {
		if !d.lost() {
			continue
		}
		t.Logf("seed %d: served %.1f%%, and no limiter %.1f%%: %s", d.Seed, 100*d.ours, 100*d.none, d.name)
		if d.Server == sim.Batching && !d.healthy() {
			continue
		}
		if lost++; d.ratio() < 0.85 {
			t.Errorf("seed %d lost more than 15%% of its calls", d.Seed)
		}
	}
	t.Log("\n" + duelTable(all))
	if allowed := 1 + n/50; lost > allowed {
		t.Errorf("%d dependencies of %d did better with no limiter, want at most %d", lost, n, allowed)
	}
}
