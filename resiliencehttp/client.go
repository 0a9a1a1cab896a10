package resiliencehttp

import (
	"cmp"
	"net"
	"net/http"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// NewClient returns a client with fixed limits. For a new program we advise
// [NewAdaptiveClient], which recovers sooner, keeps more connections and says when a
// write's outcome is unknown.
//
// It gives each host a [resilience.Pipeline] of its own, so that one dead host does
// not cut off the others. Outermost first:
//
//   - a timeout of 30s, which covers the retries and the reading of the body;
//   - a breaker that opens after 5 failed requests in a row, for 30s;
//   - a bulkhead of 256 requests;
//   - up to 3 attempts, with backoff and a budget.
//
// [WithTimeout] changes the 30s, [WithPerHost] replaces the whole pipeline, and
// [WithLogger] shows what it does. The client's Transport is a [*Transport]. With a
// bad option every request fails, with the error of [Transport.Err].
func NewClient(opts ...Option) *http.Client {
	return newClient(opts, func() []resilience.Policy {
		return []resilience.Policy{circuit.New(), bulkhead.New(256), retry.New()}
	})
}

// maxPerHost is the ceiling of NewAdaptiveClient's bulkhead, and so the most
// connections to a host that it can need at once.
const maxPerHost = 1024

// NewAdaptiveClient returns a client that needs no tuning. It gives each host a
// [resilience.Pipeline] of its own. Outermost first:
//
//   - a timeout of 30s, which covers the retries and the reading of the body;
//   - a breaker made with [circuit.WithAdaptive];
//   - up to 3 attempts, with backoff and a budget;
//   - a bulkhead made with [bulkhead.WithAdaptive], of at most 1,024 requests.
//     It is inside the retry, so a request that waits to be retried holds no permit.
//
// It includes [WithUnknownOutcomes] and [WithShouldRetryHeader]. Unless it is
// given [WithBase], it has a connection pool of its own. That is set up as
// [http.DefaultTransport] is, but keeps up to 1,024 idle connections for a host
// and 4,096 in all, and pings an HTTP/2 connection that has been quiet for 15s.
// So make one client, and share it.
//
// Options and bad options work as for [NewClient].
func NewAdaptiveClient(opts ...Option) *http.Client {
	defaults := []Option{WithBase(newPool()), WithUnknownOutcomes(), WithShouldRetryHeader()}
	return newClient(append(defaults, opts...), func() []resilience.Policy {
		return []resilience.Policy{circuit.New(circuit.WithAdaptive()), retry.New(), bulkhead.New(maxPerHost, bulkhead.WithAdaptive())}
	})
}

const defaultTimeout = 30 * time.Second

// WithTimeout replaces the 30s timeout of [NewClient] and [NewAdaptiveClient]. With
// [NewTransport], [WithPerHost] or [WithRequestPolicy] it adds a timeout around the
// policies that those are given. d must be above 0.
func WithTimeout(d time.Duration) Option {
	return func(c *config) {
		check.Require(&c.problems, d > 0, "WithTimeout", d, "above 0")
		c.timeout = max(d, 0)
	}
}

// newClient gives each host a timeout and then the policies of afterTimeout, unless
// opts have [WithPerHost].
func newClient(opts []Option, afterTimeout func() []resilience.Policy) *http.Client {
	c := newConfig(opts)
	if c.hosts == nil {
		limit := cmp.Or(c.timeout, defaultTimeout)
		c.hostsHaveTimeout, c.hosts = true, keyed.New(func(string) resilience.Policy {
			return resilience.MustNew(resilience.WithPolicies(timeout.New(limit)), resilience.WithPolicies(afterTimeout()...))
		})
	}
	return &http.Client{Transport: newTransport(nil, c)}
}

func newPool() *http.Transport {
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext,
		ForceAttemptHTTP2:     true,
		MaxIdleConnsPerHost:   maxPerHost,
		MaxIdleConns:          4 * maxPerHost,
		IdleConnTimeout:       90 * time.Second,
		TLSHandshakeTimeout:   10 * time.Second,
		ExpectContinueTimeout: time.Second,
		HTTP2:                 &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second},
	}
}
