package resiliencehttp

import (
	"net/http"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// NewClient returns a client that gives each host a [resilience.Pipeline] of its
// own, so that one dead host does not cut off the others. Outermost first:
//
//   - a timeout of 30s, which covers the retries and the reading of the body;
//   - a breaker that opens after 5 failed requests in a row, for 30s;
//   - a bulkhead of 256 requests;
//   - up to 3 attempts, with backoff and a budget.
//
// [WithPerHost] replaces that pipeline, and [WithLogger] shows what it does.
// The client's Transport is a [*Transport]. With a bad option every
// request fails, with the error of [Transport.Err].
func NewClient(opts ...Option) *http.Client {
	return &http.Client{Transport: NewTransport(nil, append([]Option{WithPerHost(recommended)}, opts...)...)}
}

func recommended(string) resilience.Policy {
	return resilience.MustNew(resilience.WithPolicies(
		timeout.New(30*time.Second), circuit.New(), bulkhead.New(256), retry.New(),
	))
}
