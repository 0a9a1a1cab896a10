package resiliencehttp

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"

	"github.com/resilience/resilience"
)

var (
	servedStatuses = defaultStatusRules()
	servedVerdicts = resilience.Propose(func(err error, _ bool) resilience.Verdict {
		if e, ok := errors.AsType[*StatusError](err); ok {
			return resilience.Verdict{Outcome: servedStatuses.outcome(e.StatusCode)}
		}
		return resilience.Verdict{Outcome: resilience.Failure}
	})
)

// served is one request to a handler. Under timeout.WithAbandon the handler runs
// on another goroutine and may outlive ServeHTTP, so the server's ResponseWriter
// goes to whichever of the two asks for it first.
type served struct {
	inner http.Handler
	req   *http.Request
	under http.ResponseWriter
	early *earlyBody // nil unless the body may be read while the request is queued

	mu      sync.Mutex
	ctx     context.Context // the handler's, or nil until it starts
	lent    bool            // the handler has used under
	taken   bool            // ServeHTTP has kept under, and the handler is shut out
	running sync.WaitGroup

	writer   servedWriter
	returned bool // the handler did, rather than panic

	queuedTooLong bool // the call ran out of time, and a limiter blames its own queue
}

// Run is the outermost policy. It labels the events, and sees the last verdict.
func (s *served) Run(ctx context.Context, next resilience.Next) resilience.Result {
	attrs := []slog.Attr{slog.String("method", s.req.Method)}
	if s.req.Pattern != "" {
		attrs = append(attrs, slog.String("route", s.req.Pattern))
	}
	r := next.WithAttrs(attrs...).Run(ctx)
	s.queuedTooLong = errors.Is(r.Err, context.DeadlineExceeded) && r.Kind() == resilience.KindInconclusive && (!r.Ran() || ctx.Err() == nil)
	return r
}

// run is the function that the policies run.
func (s *served) run(ctx context.Context, streaming func()) error {
	r, w := s.begin(ctx, streaming)
	if r == nil {
		return ctx.Err()
	}
	defer s.end(r, r.MultipartForm == nil)
	s.inner.ServeHTTP(w, r)
	s.returned = true

	status := s.writer.status
	switch {
	case status == 0 && ctx.Err() != nil:
		// The handler gave up, and an empty 200 would say that it had not. A
		// client that only closed its sending side still gets the usual answer.
		if errors.Is(ctx.Err(), context.Canceled) && s.req.Context().Err() != nil {
			s.writer.commit(http.StatusOK)
		}
		return ctx.Err()
	case status == 0:
		s.writer.commit(http.StatusOK)
	case servedStatuses.isError(status):
		return &StatusError{Method: r.Method, Host: r.Host, StatusCode: status, Header: s.writer.draft.header}
	}
	return nil
}

// begin returns the handler's arguments, or nil if it was abandoned already.
func (s *served) begin(ctx context.Context, streaming func()) (*http.Request, http.ResponseWriter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken {
		return nil, nil
	}
	s.running.Add(1)
	s.ctx = ctx
	s.writer = servedWriter{served: s, draft: newHeaderDraft(s.under.Header()), streaming: streaming}
	r := s.req.WithContext(ctx)
	if s.early.stop() {
		if r.Body = s.early; r.Close { // Close would only wait for the pending Read
			r.Body = io.NopCloser(s.early)
		}
	}
	if _, ok := unwrapTo[http.Hijacker](s.under); ok {
		return r, servedHijacker{&s.writer}
	}
	return r, &s.writer
}

// end makes up for the handler having had copies of the request and the header.
func (s *served) end(r *http.Request, ownsForm bool) {
	defer s.running.Done()
	if ownsForm && r.MultipartForm != nil {
		_ = r.MultipartForm.RemoveAll() // net/http removes only the original's files
	}
	// Trailers may have been set in the draft, and middleware that recovers a panic sends the header.
	if (s.writer.status != 0 || !s.returned) && s.lend() {
		s.writer.draft.publish(s.under.Header())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.taken && s.req.Pattern != r.Pattern {
		s.req.Pattern = r.Pattern // telemetry further out reads what a ServeMux chose
	}
}

// borrow lets the handler use the server's ResponseWriter once, unless it is shut
// out. Unlike after lend, ServeHTTP can still answer without waiting for it.
func (s *served) borrow(use func(http.ResponseWriter)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.taken {
		use(s.under)
	}
}

// lend gives the handler the server's ResponseWriter until it returns. It reports
// false if the handler is shut out.
func (s *served) lend() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lent = !s.taken
	return s.lent
}

// takeBack ends the handler's use of the server's ResponseWriter, and reports
// whether it has answered. One that was abandoned after using it is waited for.
func (s *served) takeBack() (answered bool) {
	s.mu.Lock()
	s.taken = !s.lent
	lent := s.lent
	s.mu.Unlock()
	if !lent {
		return false
	}
	s.running.Wait()
	if !s.returned { // its panic is an event, and the response must not look whole
		panic(http.ErrAbortHandler)
	}
	return s.writer.status != 0
}

// forbidRetryIfGaveUp leaves alone what the handler has said itself.
func (s *served) forbidRetryIfGaveUp(h http.Header) {
	const name = "X-Should-Retry"
	if _, said := h[name]; !said && s.ctx != nil && resilience.GaveUp(s.ctx) {
		h.Set(name, "false")
	}
}

// unwrapAbort is deferred. It unwraps an ErrAbortHandler that was raised on
// another goroutine, since net/http recognises only the bare value.
func unwrapAbort() {
	value := recover()
	if p, ok := value.(*resilience.PanicError); ok && p.Value == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
		value = p.Value
	}
	if value != nil {
		panic(value)
	}
}
