package resiliencehttp

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/resilience/resilience/internal/check"
)

// maxDeadlineLag is how far the server's copy of a deadline may be behind the
// client's, which also covered connecting. If it is larger, more work goes on for
// clients that have left. If smaller, more timeouts are taken for cancellations.
const maxDeadlineLag = 100 * time.Millisecond

// WithDeadlineFromHeader gives a request the deadline that its client sent in the
// header name, as whole milliseconds from now. Without it a client's timeout
// arrives as a cancellation, which opens no breaker on a dependency that hangs.
// [WithDeadlineHeader] sends it, and so does Envoy, as X-Envoy-Expected-Rq-Timeout-Ms.
//
// The header can only shorten the time, and is ignored if it cannot be read. A
// time within [resilience.WithDeadlineFloor] counts against no breaker. A longer
// one does, so remove the header from requests that you do not trust.
func WithDeadlineFromHeader(name string) HandlerOption {
	return func(c *handlerConfig) {
		check.Require(&c.problems, fieldName.MatchString(name), "WithDeadlineFromHeader", strconv.Quote(name), "a header's name")
		c.deadlineHeader = name
	}
}

// timeAllowed returns the time in r's header, if that is less than r has already.
func timeAllowed(r *http.Request, header string) (time.Duration, bool) {
	if header == "" {
		return 0, false
	}
	ms, err := strconv.ParseUint(r.Header.Get(header), 10, 32)
	allowed := time.Duration(ms) * time.Millisecond
	deadline, limited := r.Context().Deadline()
	return allowed, err == nil && (!limited || allowed < time.Until(deadline))
}

// withClientDeadline is WithTimeout for a client that hangs up at the same
// deadline. If parent is cancelled just before the deadline, that is ignored, so the
// context ends a moment later with DeadlineExceeded and counts as a timeout.
func withClientDeadline(parent context.Context, allowed time.Duration) (_ context.Context, end func()) {
	deadline := time.Now().Add(allowed)
	detached, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	ctx, stopTimer := context.WithDeadline(detached, deadline)
	unwatch := context.AfterFunc(parent, func() {
		if time.Until(deadline) > min(allowed/10, maxDeadlineLag) {
			cancel(context.Cause(parent))
		}
	})
	return ctx, func() {
		// The header was rounded down, so wait until the client's own deadline has passed.
		// If our 503 came first, its breaker would count a failure even for a tiny deadline.
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			time.Sleep(time.Until(deadline) + time.Millisecond)
		}
		unwatch()
		stopTimer()
		cancel(nil)
	}
}
