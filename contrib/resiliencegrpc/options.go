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
	streams          map[string]streamMode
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
//
// DeadlineExceeded and Canceled always count as no answer. So do Unavailable,
// Internal, Unknown and ResourceExhausted after a header, with no trailer or
// details: grpc-go does not say whether those came from the server.
func WithUnknownOutcomes() Option { return func(c *config) { c.unknownOutcomes = true } }

// WithStreaming makes a client treat the messages of these methods by the rules of
// [resilience.Stream]. A timeout policy bounds each wait for the server, and not
// the whole. A stream that breaks is one failed call. It keeps its permits until
// it ends, and the server is sent only the caller's deadline.
//
// An attempt at a server-streaming method lasts until the first message, and may
// be retried or hedged if the method is idempotent. The request is sent by the
// first RecvMsg, which is where a rejection is returned. If Header is called
// first, the attempt lasts until the header.
//
// An attempt at a client-streaming or bidirectional method lasts only until the
// stream is open, so no message is ever sent twice. A SendMsg that blocks is a
// wait for the server too, until a bidirectional server has sent its header: after
// that, a slow reader may be the cause. Sending restarts the clock of a waiting
// RecvMsg: each message of a client stream, and each 64 KiB of a bidirectional one.
//
// Names are as for [WithIdempotent], and a service's unary methods are not
// affected. If a service's generated code is linked in, naming a method that it
// lacks, or one that is unary, is an error.
func WithStreaming(methods ...string) Option {
	return func(c *config) {
		for _, method := range methods {
			c.setStreamMode("WithStreaming", method, judgedToTheEnd)
			service, name := declaredService(method)
			if service == nil || name == "" {
				continue
			}
			if m := service.Methods().ByName(name); m == nil || !m.IsStreamingClient() && !m.IsStreamingServer() {
				c.problems = append(c.problems, fmt.Errorf("resiliencegrpc: WithStreaming(%q): must be a streaming method of %s", method, service.FullName()))
			}
		}
	}
}

// WithFirstMessage is [WithStreaming] with nothing judged after the first message:
// a later silence has no limit, and a later failure opens no breaker. Prefer
// WithStreaming. Only server-streaming methods are affected.
func WithFirstMessage(methods ...string) Option {
	return func(c *config) {
		for _, method := range methods {
			c.setStreamMode("WithFirstMessage", method, judgedAtFirstMessage)
		}
	}
}

func (c *config) setStreamMode(option, method string, mode streamMode) {
	c.checkName(option, method)
	if earlier, set := c.streams[method]; set && earlier != mode {
		c.problems = append(c.problems, fmt.Errorf("resiliencegrpc: %q is given to both WithStreaming and WithFirstMessage", method))
	}
	c.streams[method] = mode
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
