package balance

import (
	"fmt"
	"net/netip"
	"net/url"
	"reflect"
	"strings"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/check"
)

// An Option configures a [Balancer]. A nil Option does nothing.
type Option func(*config)

type config struct {
	failover bool
	// Options are not generic, so New checks that these take its endpoints.
	newPolicy, label any
	problems         check.Problems
}

// WithFailover prefers the endpoints in the order given. Calls go to the first
// that fails less than about 15% of them, and those after it get only retries and
// hedges. One that is failing is tried again every few seconds, with one call at a
// time, and gets all of the traffic back when it has recovered.
func WithFailover() Option { return func(c *config) { c.failover = true } }

// WithEndpointPolicy gives each endpoint the policy that newPolicy returns, in
// place of its breaker: a quota of its own, for example. To keep a breaker too,
// return a pipeline of both. If the policy rejects a call, another endpoint gets it.
func WithEndpointPolicy[E comparable](newPolicy func(E) resilience.Policy) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithEndpointPolicy", newPolicy)
		c.newPolicy = newPolicy
	}
}

// WithLabel names endpoints in logs, in metrics and on the debug page.
//
// An endpoint may hold a secret, so by default only addresses are shown: an IP
// address, or the origin of an HTTP URL. Others are numbered "#1", "#2" and so on,
// in the order in which they were added. A label that is taken gets that number too.
func WithLabel[E comparable](label func(E) string) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithLabel", label)
		c.label = label
	}
}

// typedOption returns the function that an option was given, or byDefault.
func typedOption[F any](c *config, option string, given any, byDefault F) F {
	f, ok := given.(F)
	if !ok {
		check.Require(&c.problems, given == nil, option, fmt.Sprintf("a %T", given), "a "+reflect.TypeFor[F]().String())
		return byDefault
	}
	return f
}

func newBreaker[E any](E) resilience.Policy { return circuit.New(circuit.WithAdaptive()) }

// addressOf returns the address that endpoint stands for, or "" if it is not one.
func addressOf[E any](endpoint E) string {
	switch e := any(endpoint).(type) {
	case netip.Addr, netip.AddrPort:
		return fmt.Sprint(e)
	case string:
		if _, err := netip.ParseAddr(e); err == nil {
			return e
		} else if _, err := netip.ParseAddrPort(e); err == nil {
			return e
		}
		// With an @, a password that was not escaped could pass for the host.
		if u, err := url.Parse(e); err == nil && (u.Scheme == "http" || u.Scheme == "https") && !strings.Contains(e, "@") {
			return u.Scheme + "://" + u.Host
		}
	}
	return ""
}
