package cost

import (
	"testing"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	fstimeout "github.com/failsafe-go/failsafe-go/timeout"

	"github.com/resilience/resilience/bench/internal/settings"
	"github.com/resilience/resilience/standard"
)

func BenchmarkAllAdaptive(b *testing.B) {
	each(b, []contender{
		{"context", func() caller { return bareTimeout }},
		{"resilience", func() caller { return ours(standard.New("bench", settings.Timeout)) }},
		{"failsafe-go", func() caller {
			return failsafeWithContext(failsafe.With[int](
				fstimeout.New[int](settings.Timeout),
				circuitbreaker.NewBuilder[int]().WithFailureThreshold(settings.Failures).Build(),
				adaptivelimiter.NewWithDefaults[int](),
				retrypolicy.NewBuilder[int]().WithMaxAttempts(settings.Attempts).Build(),
			))
		}},
	}, successes)
}
