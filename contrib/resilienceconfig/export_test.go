package resilienceconfig

import (
	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/ratelimit"
)

// Decode returns the settings in data, for a program that has shared policies.
func Decode(data []byte) (Settings, error) {
	r, err := Parse(data,
		WithSharedBreakers(func(_ string, opts ...circuit.Option) *circuit.Breaker { return circuit.New(opts...) }),
		WithSharedLimiters(func(_ string, perSecond float64, burst int, opts ...ratelimit.Option) *ratelimit.Limiter {
			return ratelimit.New(perSecond, burst, opts...)
		}))
	if err != nil {
		return Settings{}, err
	}
	return r.Settings(), nil
}

// Instances holds the policies of all of t's keys.
func (t *Template) Instances() *resilience.Pipeline { return t.wrapped }
