package resiliencehttp

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/internal/check"
)

// WithBalancer sends the requests for host to b's endpoints, which are origins such as
// "https://10.0.0.7:8443". Host is that of the requests' URLs, such as "users.internal";
// without a port it matches any. Give the option once for each host.
//
// The host's policies run around the balancer, so a retry or hedge goes to another
// origin. A write does so only if it was never sent. An endpoint that is no origin
// fails its attempts, as a dead one does.
//
// A request is sent as if its URL had the origin. So every origin gets its headers,
// credentials and cookies included, and an http origin gets them without TLS. An origin
// that is an IP address keeps the request's Host header and TLS server name. The name
// needs a base that is an [*http.Transport]: under any other, set ServerName yourself.
func WithBalancer(host string, b *balance.Balancer[string]) Option {
	return func(c *config) {
		const option = "WithBalancer"
		u, err := url.Parse("//" + host)
		if err != nil || u.Host != host || u.Hostname() == "" { // not quoted, since it may hold a password
			check.Require(&c.problems, false, option, "host", `a name and optional port with no scheme, such as "users.internal"`)
		} else if check.NotNil(&c.problems, option, b) {
			r := &replicas{balancer: b}
			r.name, r.port = nameAndPort(u)
			check.Require(&c.problems, c.replicasOf(r.name, r.port) == nil, option, host, "given once for a host")
			c.replicas = append(c.replicas, r)
		}
	}
}

// replicas are the origins of one host.
type replicas struct {
	name, port string // the port is "" for any
	balancer   *balance.Balancer[string]
	named      *http.Transport // the base, but expecting name's certificate; may be nil
}

func (c *config) replicasOf(name, port string) *replicas {
	for _, r := range c.replicas {
		if r.name == name && r.port == port {
			return r
		}
	}
	return nil
}

// replicasFor returns nil if u's host is not balanced.
func (c *config) replicasFor(u *url.URL) *replicas {
	if len(c.replicas) == 0 {
		return nil
	}
	name, port := nameAndPort(u)
	return cmp.Or(c.replicasOf(name, port), c.replicasOf(name, ""))
}

// withServerName returns a copy of base that asks for name's certificate, or nil if
// base is nil or has a name already. net/http has no such setting for one request. The
// copy has its own pool, so a connection serves only the name that it was checked for.
func withServerName(base *http.Transport, name string) *http.Transport {
	if base == nil {
		return nil
	}
	named := base.Clone()
	config := cmp.Or(named.TLSClientConfig, new(tls.Config))
	if config.ServerName != "" {
		return nil
	}
	config.ServerName, named.TLSClientConfig = name, config
	if slices.Contains(config.NextProtos, "h2") { // a copy would lose HTTP/2, or share base's pool for it
		named.ForceAttemptHTTP2, named.TLSNextProto = true, nil
	}
	return named
}

// balancers runs the balancer of the request's host, if it has one. Its pipeline lists
// them all, so that telemetry and the debug page find them.
type balancers struct{ *resilience.Pipeline }

type replicasKey struct{}

func (balancers) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if r, _ := ctx.Value(replicasKey{}).(*replicas); r != nil {
		return r.balancer.Run(ctx, next)
	}
	return next.Run(ctx)
}

// errBadOrigin does not quote the endpoint, which may hold a password.
var errBadOrigin = errors.New(`resiliencehttp: WithBalancer: an endpoint is not an origin such as "https://10.0.0.7:8443": ` +
	"it must have http or https, a host and a valid port if any, and no user, path or query")

func parseOrigin(endpoint string) (_ *url.URL, ok bool) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, false
	}
	origin := &url.URL{Scheme: u.Scheme, Host: u.Host}
	_, err = strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16)
	return origin, err == nil && strings.EqualFold(origin.String(), strings.TrimSuffix(endpoint, "/"))
}

// sendToReplica is send for the origin that r's balancer chose.
func (a *attempt) sendToReplica(r *replicas) error {
	origin, ok := parseOrigin(r.balancer.Endpoint(a.ctx))
	if !ok {
		if a.unsent = true; a.req.Body != nil {
			a.req.Body.Close()
		}
		return errBadOrigin
	}
	if _, err := netip.ParseAddr(origin.Hostname()); err == nil {
		a.req.Host = cmp.Or(a.req.Host, a.url.Host)
		if r.named != nil && origin.Scheme == "https" {
			a.base = r.named
		}
	} else if a.req.Host == a.url.Host { // as http.NewRequest sets it, and not the caller's choice
		a.req.Host = ""
	}
	a.url.Scheme, a.url.Host = origin.Scheme, origin.Host
	err := a.send()
	if badCertificate(err) && (a.idempotent || a.unsent) {
		return resilience.RetryAfter(err, 0) // another replica's may be good
	}
	return err
}
