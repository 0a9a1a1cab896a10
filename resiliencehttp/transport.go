package resiliencehttp

import (
	"net/http"

	"github.com/resilience/resilience"
)

// A Transport is an [http.RoundTripper] that runs each request through a policy.
// It is safe for concurrent use.
type Transport struct {
	config
	proposer resilience.Policy
	policy   *resilience.Pipeline
	err      error
	recent   recentHosts
}

// NewTransport returns a transport that runs every request through p, whatever
// its host. For a client that calls several, see [WithPerHost], with which p may
// be nil.
//
// The call's result type is *http.Response, so that is what a fallback supplies.
// Events carry the attributes method and host.
func NewTransport(p resilience.Policy, opts ...Option) *Transport {
	return newTransport(p, newConfig(opts))
}

func newTransport(p resilience.Policy, c config) *Transport {
	t := &Transport{config: c}
	t.proposer = resilience.Propose(t.rules.propose)
	t.policy, t.err = t.assemble(p)
	return t
}

// Err reports bad arguments to [NewTransport], those of its policy included. If
// there are any, every request is rejected.
func (t *Transport) Err() error { return t.err }

// RoundTrip implements [http.RoundTripper]. A network error that no policy
// changed is returned as it is, and a policy's error names the method and host.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.err != nil {
		return refuse(req, t.err)
	}
	if req.URL == nil {
		return refuse(req, errNilURL)
	}
	x := newExchange(t, req)
	defer x.end()

	policies := append(make([]resilience.Policy, 0, 5), x)
	if !x.idempotent {
		policies = append(policies, resilience.NotIdempotent())
	}
	policies = append(policies, t.policy)
	if !x.replayable { // even an attempt that sent nothing has closed the body
		policies = append(policies, resilience.NeverRetry(), singleUse{x: x})
	} else if x.idempotent && !x.cutoff.IsZero() {
		policies = append(policies, declaredWrite{x})
	}

	resp, held, err := x.hold(policies)
	if err != nil {
		return nil, x.explain(err)
	}
	if resp == nil {
		held.release()
		return nil, x.explain(errNoResponse)
	}
	return x.deliver(resp, held), nil
}

func refuse(req *http.Request, err error) (*http.Response, error) {
	if req.Body != nil {
		req.Body.Close()
	}
	return nil, resilience.Reject(err).Err
}

// CloseIdleConnections closes those of the base transport, if it has the method.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
	for _, r := range t.replicas {
		if r.named != nil {
			r.named.CloseIdleConnections()
		}
	}
}
