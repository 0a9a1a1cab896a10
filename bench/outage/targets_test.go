package outage

import (
	"fmt"
	"slices"
	"testing"

	"github.com/resilience/resilience/bench/internal/settings"
	"github.com/resilience/resilience/bench/sim"
)

func (s scenario) hasTarget() bool {
	return slices.ContainsFunc(s.metrics, func(m metric) bool { return m.target != "" })
}

// misses describes each of s's targets that the guard does not meet.
func misses(t *testing.T, s scenario, build func() sim.Guard) (missed []string) {
	r := sim.Run(t, s.Scenario, build)
	for _, m := range s.metrics {
		if v := m.of(r); m.target != "" && !m.meets(v) {
			missed = append(missed, fmt.Sprintf("%s is %v, want %s", m.title, v, m.target))
		}
	}
	return missed
}

func TestDefaultsMeetTheTargets(t *testing.T) {
	for _, s := range scenarios {
		if !s.hasTarget() {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			for _, miss := range misses(t, s, s.plain(ours)) {
				t.Error(miss)
			}
		})
	}
}

// A target that any pipeline meets would show nothing.
func TestTargetsCanBeMissed(t *testing.T) {
	for _, s := range scenarios {
		if !s.hasTarget() {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.Length /= 4
			if len(misses(t, s, func() sim.Guard { return plainAssembled(s.policies) })) == 0 {
				t.Error("a pipeline with no budget, hedge or exclusions met the target")
			}
		})
	}
}

func TestEveryLibraryHasTheSharedSettings(t *testing.T) {
	for _, l := range libraries {
		t.Run(l.name, func(t *testing.T) {
			settings.Verify(t, func() sim.Guard { return l.plain(allFour) })
		})
		t.Run(l.name+" tuned", func(t *testing.T) {
			settings.Verify(t, func() sim.Guard { return l.tuned(allFour, *nimble) })
		})
	}
}

// Never retrying would be the easy way to spare a dependency.
func TestSparingTuningStillRetries(t *testing.T) {
	quiet := sim.Scenario{Rate: 0.01, Length: 2000 * sec, Healthy: sim.Fails(10 * ms)}
	for _, l := range libraries {
		r := sim.Run(t, quiet, func() sim.Guard { return l.tuned(policies{retry: true}, *sparing) })
		if r.Load() < 1.9 {
			t.Errorf("%s made %.2f attempts for each lone failing call", l.name, r.Load())
		}
	}
}
