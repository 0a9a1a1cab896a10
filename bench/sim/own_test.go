package sim_test

import (
	"testing"
	"time"

	"github.com/resilience/resilience/bench/sim"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func TestHalfFailingKeepsServing(t *testing.T) {
	healthy := sim.Answers(10 * time.Millisecond)
	flaky := sim.Mix(0.5, sim.Fails(10*time.Millisecond), healthy)
	scenario := sim.Scenario{
		Rate: 200, Length: 45 * time.Second, Healthy: healthy,
		Fault: sim.Fault{From: 10 * time.Second, Until: 40 * time.Second, Behavior: flaky},
	}
	result := sim.Run(t, scenario, func() sim.Guard {
		return sim.Policies(timeout.New(time.Second), circuit.New(circuit.WithFailureRate(0.8)), retry.New())
	})
	if got := result.InFault; got.Success() < 0.55 || got.Load() > 1.4 {
		t.Errorf("served %.0f%% of calls, at %.2f attempts each", 100*got.Success(), got.Load())
	}
}
