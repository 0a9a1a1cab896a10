package resiliencehttp

import (
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/keyed"
)

type config struct {
	base             http.RoundTripper
	standard         *http.Transport // base, if it is of that type
	rules            statusRules
	unknownOutcomes  bool
	wholeBodies      int64 // 0 for none
	checkBody        func(*http.Response, []byte) error
	streaming        bool
	releaseAtHeaders bool
	deadlineHeader   string
	replicas         []*replicas
	choose           func(*http.Request) resilience.Policy
	wrappers         []func(*resilience.Pipeline) (*resilience.Pipeline, error)
	loggers          []*slog.Logger
	timeout          time.Duration // around all the policies; 0 for none
	hostsHaveTimeout bool          // as a client's own do, so they need no second one
	hosts            *keyed.Set[string]
	problems         check.Problems
}

// An Option configures a [Transport]. A nil Option does nothing.
type Option func(*config)

func newConfig(opts []Option) config {
	c := config{base: http.DefaultTransport, rules: defaultStatusRules()}
	check.Apply(&c, opts)
	check.Require(&c.problems, c.checkBody == nil || c.wholeBodies != 0, "WithBodyCheck", "func", "given with WithWholeBodies")
	check.Require(&c.problems, !c.streaming || !c.releaseAtHeaders, "WithStreaming", "", "given without WithReleaseAtHeaders")
	c.standard, _ = c.base.(*http.Transport)
	for _, r := range c.replicas {
		r.named = withServerName(c.standard, r.name)
	}
	return c
}

// WithBase sets the transport that sends each attempt. The default is what
// [http.DefaultTransport] is when the Transport is made.
func WithBase(rt http.RoundTripper) Option {
	return func(c *config) {
		if check.NotNil(&c.problems, "WithBase", rt) {
			c.base = rt
		}
	}
}

// WithFailureStatusCodes replaces the statuses that count against a breaker, by
// default 500 and above. It does not change which are retried. Each must be from
// 100 to 599. With none, only errors count.
func WithFailureStatusCodes(codes ...int) Option {
	codes = slices.Clone(codes)
	return func(c *config) { c.rules.failing = c.statusSet("WithFailureStatusCodes", codes) }
}

// WithRetryStatusCodes replaces the statuses that are retried, by default 408,
// 429, 502, 503, 504, 529 and a 403 that asks for a wait. It does not change which
// count against a breaker. Each must be from 100 to 599. With none, only errors are
// retried.
func WithRetryStatusCodes(codes ...int) Option {
	codes = slices.Clone(codes)
	return func(c *config) {
		c.rules.retried, c.rules.usersRetried = c.statusSet("WithRetryStatusCodes", codes), true
	}
}

func (c *config) statusSet(option string, codes []int) func(int) bool {
	for _, code := range codes {
		check.Require(&c.problems, code >= 100 && code <= 599, option, code, "from 100 to 599")
	}
	return oneOf(codes...)
}

// WithTripOnThrottle is for APIs that punish callers who go on after a 429. That
// status, or a 403 that asks for a wait, becomes [resilience.TripNow], which ends the
// retries and opens a breaker for as long as Retry-After asks, up to 30m, or else for
// its throttle cooldown. Any other 4xx that [WithFailureStatusCodes] does not list
// becomes [resilience.Ignored], so it neither trips the breaker nor clears the
// failures counted so far.
func WithTripOnThrottle() Option { return func(c *config) { c.rules.tripOnThrottle = true } }

// WithShouldRetryHeader obeys "X-Should-Retry: false" and "Stripe-Should-Retry: false",
// with which a server says that it has already retried, or that retrying cannot help.
// Such a response is not retried, whatever its status, and counts against a breaker as
// it otherwise would. Any other value of the headers is ignored.
//
// If the request's context is that of a handler under [NewHandler], and that
// handler then fails, it passes the header on to its own client. It does not if the
// response was a final answer anyway, such as a 404.
func WithShouldRetryHeader() Option { return func(c *config) { c.rules.obeyShouldRetry = true } }

// WithRequestPolicy lets choose pick a policy for each request, in place of the
// transport's own and the per-host ones. If it returns nil, those apply. It must
// not change the request, and should return policies that were made beforehand:
// a breaker made for one request remembers nothing.
//
// A client's default timeout is replaced too, but one given to [WithTimeout] is not.
func WithRequestPolicy(choose func(*http.Request) resilience.Policy) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithRequestPolicy", choose)
		c.choose = choose
	}
}

// WithLogger logs the events of all the transport's policies to l, as
// [resilience.WithLogger] does. That includes those that [WithWrapper] adds.
func WithLogger(l *slog.Logger) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithLogger", l)
		c.loggers = append(c.loggers, l)
	}
}

// WithWrapper has every request run through the pipeline that wrap returns. It
// is called once, with a pipeline of the transport's own and per-host policies,
// and is how a fallback, telemetry or the debug page is put around those of a
// client. Its error is reported by [Transport.Err]. If the option is repeated,
// the first is outermost.
func WithWrapper(wrap func(*resilience.Pipeline) (*resilience.Pipeline, error)) Option {
	return func(c *config) {
		check.NotNil(&c.problems, "WithWrapper", wrap)
		c.wrappers = append(c.wrappers, wrap)
	}
}
