package outage

import (
	"cmp"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	failsafetimeout "github.com/failsafe-go/failsafe-go/timeout"

	"github.com/resilience/resilience/bench/internal/settings"
	"github.com/resilience/resilience/bench/sim"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

// ceiling is the most calls in flight, as in standard.New, for a limiter that asks.
const ceiling = 1000

// A limiter is a pipeline that meets overloads.
type limiter struct {
	name  string
	build func(timeout time.Duration) sim.Guard
}

func (o overload) run(t *testing.T, l limiter) sim.Calls {
	return sim.RunLoad(t, o.Load, func() sim.Guard { return l.build(cmp.Or(o.timeout, settings.Timeout)) })
}

var (
	adaptiveBulkhead = limiter{"resilience", func(d time.Duration) sim.Guard { return sim.Policies(standard.New("dependency", d)) }}
	noLimiter        = limiter{"no limiter", func(d time.Duration) sim.Guard { return sim.Policies(timeout.New(d), retry.New()) }}

	defaultFailsafeLimiter = failsafeLimiter("failsafe-go", func(b limiterBuilder) limiterBuilder { return b })
	// The best of the tunings that TestTuneFailsafeLimiter tries.
	tunedFailsafeLimiter = failsafeLimiter("failsafe-go, tuned", limiterTuning{100, sec, 0}.apply)
)

type limiterBuilder = adaptivelimiter.Builder[none]

// failsafeLimiter has no breaker, which would only cost it goodput.
func failsafeLimiter(name string, tune func(limiterBuilder) limiterBuilder) limiter {
	return limiter{name, func(d time.Duration) sim.Guard {
		return failsafeGuard([]failsafe.Policy[none]{
			failsafetimeout.New[none](d),
			tune(adaptivelimiter.NewBuilder[none]()).Build(),
			retrypolicy.NewBuilder[none]().WithMaxAttempts(settings.Attempts).Build(),
		})
	}}
}

// A limiterTuning is the options of failsafe-go's limiter that matter most
// here. Each also raises its maximum to the ceiling.
type limiterTuning struct {
	initial uint
	window  time.Duration // the shortest
	wait    time.Duration // in its queue; 0 for no queue
}

func (t limiterTuning) apply(b limiterBuilder) limiterBuilder {
	b = b.WithLimits(1, ceiling, t.initial).WithRecentWindow(t.window, 30*sec, 50)
	if t.wait > 0 {
		b = b.WithQueueing(2, 3).WithMaxWaitTime(t.wait)
	}
	return b
}
