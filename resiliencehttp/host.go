package resiliencehttp

import (
	"net/netip"
	"net/url"
	"strings"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/keyed"
)

// WithPerHost gives each host a policy of its own, which newPolicy makes on first
// use and which runs inside the transport's policy. In a client it replaces the whole
// pipeline, the timeout too: list one, or add [WithTimeout]. The options are those of
// [keyed.New], which also bounds the number of hosts.
//
// A request's host is the [Host] of its URL.
func WithPerHost(newPolicy func(host string) resilience.Policy, opts ...keyed.Option) Option {
	return func(c *config) {
		if check.NotNil(&c.problems, "WithPerHost", newPolicy) {
			c.hosts = keyed.New(newPolicy, opts...)
		}
	}
}

// Hosts returns the policies of [WithPerHost], [NewClient] or [NewAdaptiveClient],
// by host. It is nil if the transport has none.
func (t *Transport) Hosts() *keyed.Set[string] { return t.hosts }

// maxHostKey has room for any real host. It bounds memory when a server
// redirects to many hosts with very long names.
const maxHostKey = 300

// Host returns the key by which [WithPerHost] tells hosts apart: u's scheme, name
// and port, such as "https://api.example.com:443". It is in lower case, has no
// trailing dot on the name, always has the port for http and https, and is cut at
// 300 bytes.
func Host(u *url.URL) string {
	name, port := nameAndPort(u)
	if strings.Contains(name, ":") {
		name = "[" + name + "]"
	}
	key := strings.TrimSuffix(strings.ToLower(u.Scheme)+"://"+name+":"+port, ":")
	if len(key) > maxHostKey {
		return strings.Clone(key[:maxHostKey])
	}
	return key
}

// nameAndPort returns those of u, each in one spelling. The port is "" if neither u
// nor its scheme has one.
func nameAndPort(u *url.URL) (name, port string) {
	name, port = u.Hostname(), u.Port()
	if !strings.Contains(name, ":") {
		name = strings.TrimSuffix(strings.ToLower(name), ".")
	} else if ip, err := netip.ParseAddr(name); err == nil {
		name = ip.Unmap().String()
	}
	for len(port) > 1 && port[0] == '0' {
		port = port[1:]
	}
	switch {
	case port == "" && strings.EqualFold(u.Scheme, "http"):
		port = "80"
	case port == "" && strings.EqualFold(u.Scheme, "https"):
		port = "443"
	}
	return name, port
}
