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
	policies         map[string]resilience.Policy
	idempotent       methodSet
	firstMessage     methodSet
	unknownOutcomes  bool
	negativePushback bool
	wrappers         []func(*resilience.Pipeline) (*resilience.Pipeline, error)
	problems         []error
}

type methodSet map[string]bool

func (s methodSet) has(method string) bool { return s[method] || s[serviceOf(method)] }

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

// WithUnknownOutcomes makes a client's error match [resilience.ErrOutcomeUnknown]
// if the method is not idempotent, the request may have been sent, and the
// server's answer did not arrive. No retry or fallback then repeats the call,
// here or in an enclosing one. The error keeps its status.
func WithUnknownOutcomes() Option { return func(c *config) { c.unknownOutcomes = true } }

// WithFirstMessage makes a client's attempt at a server-streaming method last
// until the first message, so that it is timed, judged and retried on that. The
// stream then outlives the policies' timeouts, and keeps its permits until it ends.
// Names are as for [WithIdempotent]. Methods of other kinds are not affected.
//
// The request is sent by the first RecvMsg, which is where a rejection is
// returned. If Header is called first, the attempt lasts until the header.
func WithFirstMessage(methods ...string) Option {
	return func(c *config) {
		for _, method := range methods {
			c.checkName("WithFirstMessage", method)
			c.firstMessage[method] = true
		}
	}
}

// WithNegativePushback makes a server tell its client not to retry, when a
// handler fails after a call made with its context gave up retrying or was told
// not to. That keeps retries from multiplying across services. It sets the
// trailer grpc-retry-pushback-ms to -1, which gRPC's own retries obey as well.
// A status that is a final answer, such as NotFound, gets no pushback.
func WithNegativePushback() Option { return func(c *config) { c.negativePushback = true } }

// WithWrapper has every call run through the pipeline that wrap returns. It is
// called once, with a pipeline of the policy given to [New] and those of
// [WithMethodPolicy], and is how telemetry or a debug page is put around them
// all. If the option is repeated, the first is outermost.
func WithWrapper(wrap func(*resilience.Pipeline) (*resilience.Pipeline, error)) Option {
	return func(c *config) {
		if wrap == nil {
			c.problems = append(c.problems, errors.New("resiliencegrpc: WithWrapper(nil): must be non-nil"))
		}
		c.wrappers = append(c.wrappers, wrap)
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
