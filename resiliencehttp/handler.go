package resiliencehttp

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
)

var errHandlerSkipped = errors.New("resiliencehttp: a policy returned neither a response nor an error")

type handlerConfig struct {
	respond        func(w http.ResponseWriter, r *http.Request, status int, err error)
	deadlineHeader string
	problems       check.Problems
}

// A HandlerOption configures [NewHandler]. A nil HandlerOption does nothing.
type HandlerOption func(*handlerConfig)

// WithErrorResponse lets respond write the response to a request that the
// policies ended: one that was rejected, or that timed out with nothing written.
// It gets the status that would have been sent and the policy's error, which is
// for logs and not for clients. Retry-After and X-Should-Retry are already set.
//
// The default writes the status and its name as plain text.
func WithErrorResponse(respond func(w http.ResponseWriter, r *http.Request, status int, err error)) HandlerOption {
	return func(c *handlerConfig) {
		if check.NotNil(&c.problems, "WithErrorResponse", respond) {
			c.respond = respond
		}
	}
}

// NewHandler returns a handler that runs h through p, to shed load with
// bulkheads and rate limits. Whatever the policies are, h runs at most once.
//
// A rejection that matches [resilience.ErrShed] is answered 429, which clients
// do not count as a failure, and any other 503. Both have Retry-After, in whole
// seconds: the wait that the policy gives, or 1. If a timeout ends the request's
// context and h writes nothing, or then only an empty 200, the answer is 503 with
// none of h's headers. It is 429 if a limiter's queue used up the time, and either
// h had not started or the method is GET or HEAD.
//
// The status is the call's outcome: 500 and above is a failure, as a panic is,
// and policies see 400 and above as a [*StatusError]. A response that flushes,
// hijacks or passes 64 KiB is a stream, and succeeds at that moment, so that its
// length is not taken for latency. It keeps its permits and timeouts to its end.
//
// If h fails after a call made with the request's context gave up retrying, the
// response has the header X-Should-Retry: false. See [resilience.GiveUp].
//
// With timeout.WithAbandon, put the router inside NewHandler. Routers such as chi
// and gin reuse a request's state once it is answered, so a handler abandoned
// under one can read another request's parameters.
//
// Events carry the attribute method, and route if a [http.ServeMux] has chosen
// one. With bad arguments every request is answered 500, with the reason, which
// the handler's method Err() error also returns.
func NewHandler(h http.Handler, p resilience.Policy, opts ...HandlerOption) http.Handler {
	s := &handler{inner: h, policy: p}
	s.respond = s.respondPlainly
	check.Require(&s.problems, !check.IsNil(h), "NewHandler", "a nil handler", "non-nil")
	check.Require(&s.problems, !check.IsNil(p), "NewHandler", "a nil policy", "non-nil")
	check.Apply(&s.handlerConfig, opts)
	s.err = check.Err("resiliencehttp", &s.problems)
	if checked, ok := p.(interface{ Err() error }); ok && !check.IsNil(p) {
		s.err = errors.Join(s.err, checked.Err())
	}
	return s
}

type handler struct {
	handlerConfig
	inner  http.Handler
	policy resilience.Policy
	err    error
}

func (h *handler) Err() error { return h.err }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h.err != nil {
		h.respond(w, r, http.StatusInternalServerError, h.err)
		return
	}
	defer unwrapAbort()
	ctx := r.Context()
	if allowed, ok := timeAllowed(r, h.deadlineHeader); ok {
		var end func()
		ctx, end = withClientDeadline(ctx, allowed)
		defer end()
	}
	s := &served{inner: h.inner, req: r, under: w, early: readEarly(r)}
	defer s.early.stop()
	comeBack, err := resilience.ServeStream(ctx, s.run, s, servedVerdicts, h.policy)
	if s.takeBack() {
		return
	}
	s.skipUpload()

	// Clients take a 429 to mean that nothing changed, so a write that began never gets one.
	unchanged := comeBack > 0 || r.Method == http.MethodGet || r.Method == http.MethodHead
	status := http.StatusServiceUnavailable
	if comeBack > 0 && errors.Is(err, resilience.ErrShed) || unchanged && s.queuedTooLong {
		status, comeBack = http.StatusTooManyRequests, cmp.Or(comeBack, time.Second)
	}
	if comeBack > 0 {
		w.Header().Set("Retry-After", wholeSeconds(comeBack))
	}
	s.forbidRetryIfGaveUp(w.Header())
	if err == nil {
		err = errHandlerSkipped
	}
	h.respond(w, r, status, err)
}

func (h *handler) respondPlainly(w http.ResponseWriter, _ *http.Request, status int, _ error) {
	text := http.StatusText(status)
	if h.err != nil {
		text = h.err.Error()
	}
	http.Error(w, text, status)
}

// wholeSeconds rounds up, so that a client does not come back too soon.
func wholeSeconds(wait time.Duration) string {
	return strconv.FormatInt(int64((wait-1)/time.Second)+1, 10)
}
