// Package standard builds the pipeline that suits most dependencies, from a name
// and a timeout.
//
//	var users = standard.New("users", 2*time.Second)
//
//	user, err := resilience.Execute(ctx, fetchUser, users)
package standard

import (
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	timeouts "github.com/resilience/resilience/timeout"
)

// maxInFlight is only a ceiling on memory and connections: the adaptive bulkhead
// finds the working limit below it.
const maxInFlight = 1000

// New returns a pipeline of Timeout → CircuitBreaker → Bulkhead → Retry:
//
//	timeout.New(timeout)                        // for the whole call, retries included
//	circuit.New(circuit.WithAdaptive())         // backs off while the dependency is down
//	bulkhead.New(1000, bulkhead.WithAdaptive()) // finds its own limit, up to 1,000
//	retry.New()                                 // 3 attempts, with backoff and a budget
//
// The breaker is outside the retry, so it counts one result for each exhausted
// retry sequence, not one for each attempt. Policies that opts add with
// [resilience.WithPolicies], such as a balancer or a rate limiter, run inside the
// retry. The name appears in logs and metrics.
//
// Make one for each dependency, and share it. Like [resilience.MustNew], it panics
// on a bad argument, such as a timeout that is not above 0.
func New(name string, timeout time.Duration, opts ...resilience.Option) *resilience.Pipeline {
	return resilience.MustNew(append([]resilience.Option{
		resilience.WithName(name),
		resilience.WithPolicies(
			timeouts.New(timeout),
			circuit.New(circuit.WithAdaptive()),
			bulkhead.New(maxInFlight, bulkhead.WithAdaptive()),
			retry.New(),
		),
	}, opts...)...)
}
