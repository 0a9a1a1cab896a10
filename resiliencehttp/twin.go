package resiliencehttp

import (
	"context"
	"net/http"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/retry"
)

// allowForTwin returns a.err, marked if the refusal may have been caused by a
// twin: another attempt of the same request. The twin's answer is then the true
// one. contested is whether a twin is still running, or has succeeded.
func (a *attempt) allowForTwin(contested bool) error {
	code := a.resp.StatusCode
	if !a.idempotent || !twinCanCause(a.req.Method, code) {
		return a.err
	}
	keyInUse := code == http.StatusConflict && sendsKey(a.req.Header)
	v := a.t.rules.propose(a.err, true)
	if keyInUse && (contested || a.repeat) {
		v.Retry = !a.t.rules.toldNotToRetry(a.resp.Header)
	} else if !contested {
		return a.err
	}
	if contested {
		v.Outcome = resilience.Inconclusive // which cannot win a hedge
	}
	return resilience.Mark(a.err, v)
}

// isRepeat reports whether ctx, a request's, comes from a later attempt of a
// retry or hedge around the whole request.
func isRepeat(ctx context.Context) bool { return retry.Attempt(ctx) > 1 || hedge.Attempt(ctx) > 1 }

// twinCanCause reports whether a request can get the status just because the
// same request has been, or is being, applied.
func twinCanCause(method string, code int) bool {
	switch code {
	case http.StatusNotFound, http.StatusGone:
		return method == http.MethodDelete
	case http.StatusConflict, http.StatusPreconditionFailed, http.StatusLocked:
		return !isSafe(method)
	}
	return false
}
