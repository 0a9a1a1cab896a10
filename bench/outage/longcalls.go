package outage

import (
	"time"

	"github.com/resilience/resilience/bench/sim"
	"github.com/resilience/resilience/standard"
)

// longCalls is an outage of a dependency whose answers take far longer than its
// errors. Calls from before the outage keep succeeding for most of it, and a
// probe's answer comes 30s after the dependency is back.
var longCalls = incident{
	name: "long-calls", title: "Calls take 30s, 10 a second; for 40s attempts fail in 50ms", timeout: time.Minute,
	Scenario: sim.Scenario{
		Rate: 10, Length: 240 * sec, Healthy: sim.Answers(30 * sec),
		Fault: sim.Fault{From: 90 * sec, Until: 130 * sec, Behavior: sim.Fails(50 * ms)},
	},
	metrics: []metric{back.atMost(7), attempts.atMost(0.5)},
}

// longCallPipelines are compared on longCalls. The first is held to its targets.
var longCallPipelines = []limiter{
	{"standard.New", func(d time.Duration) sim.Guard { return sim.Policies(standard.New("long-calls", d)) }},
	noLimiter,
	defaultFailsafeLimiter,
	{"failsafe-go's breaker", func(d time.Duration) sim.Guard {
		return plainFailsafe(policies{breaker: true, retry: true, timeout: d})
	}},
}
