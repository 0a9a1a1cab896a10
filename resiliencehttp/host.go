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
	scheme := strings.ToLower(u.Scheme)
	name := u.Hostname()
	if strings.Contains(name, ":") {
		if ip, err := netip.ParseAddr(name); err == nil {
			name = ip.Unmap().String()
		}
	} else {
		name = strings.TrimSuffix(strings.ToLower(name), ".")
	}
	if strings.Contains(name, ":") { // unless it was an IPv4 address in IPv6 form
		name = "[" + name + "]"
	}

	port := u.Port()
	for len(port) > 1 && port[0] == '0' {
		port = port[1:]
	}
	switch {
	case port == "" && scheme == "http":
		port = "80"
	case port == "" && scheme == "https":
		port = "443"
	}

	key := strings.TrimSuffix(scheme+"://"+name+":"+port, ":")
	if len(key) > maxHostKey {
		return strings.Clone(key[:maxHostKey])
	}
	return key
}
