package resiliencegrpc

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/resilience/resilience"
)

// The maps are keyed by "/package.Service/Method" or "/package.Service/".
type config struct {
	policies   map[string]resilience.Policy
	idempotent map[string]bool
	problems   []error
}

// An Option configures [Interceptors]. A nil Option does nothing.
type Option func(*config)

// WithIdempotent declares methods safe to run twice, so that a client may retry
// and hedge them. Each is a full name, "/package.Service/Method", or a whole
// service, "/package.Service/". It may be repeated.
//
// A method needs no listing if its generated code is linked in and its proto
// sets idempotency_level to IDEMPOTENT or NO_SIDE_EFFECTS.
func WithIdempotent(methods ...string) Option {
	return func(c *config) {
		for _, method := range methods {
			c.checkName("WithIdempotent", method)
			c.idempotent[method] = true
		}
	}
}

// WithMethodPolicy runs a method, or a whole service, through p instead of the
// policy given to [New]. Names are as for [WithIdempotent], and a method's own
// entry comes before its service's. An empty pipeline leaves it unguarded.
func WithMethodPolicy(method string, p resilience.Policy) Option {
	return func(c *config) {
		c.checkName("WithMethodPolicy", method)
		c.checkPolicy(fmt.Sprintf("WithMethodPolicy(%q, nil)", method), p)
		c.policies[method] = p
	}
}

func (c *config) checkName(option, name string) {
	if parts := strings.Split(name, "/"); len(parts) != 3 || parts[0] != "" || parts[1] == "" || strings.ContainsAny(name, "* ") {
		c.problems = append(c.problems, fmt.Errorf(
			`resiliencegrpc: %s(%q): must be "/package.Service/Method" or "/package.Service/"`, option, name))
	}
}

func (c *config) checkPolicy(nilCall string, p resilience.Policy) {
	if isNil(p) {
		c.problems = append(c.problems, errors.New("resiliencegrpc: "+nilCall+": must be non-nil"))
	} else if e, ok := p.(interface{ Err() error }); ok {
		c.problems = append(c.problems, e.Err())
	}
}

func isNil(p resilience.Policy) bool {
	v := reflect.ValueOf(p)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}
