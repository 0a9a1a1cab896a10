package resiliencehttp

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/errs"
	"github.com/resilience/resilience/internal/nested"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// This file keeps an error from saying that a write did not happen when it may have.

// WithUnknownOutcomes makes the error of a request that is not idempotent, may
// have been sent and got no answer match [resilience.ErrOutcomeUnknown]. No
// retry or fallback then repeats it, not even those of an enclosing call. The
// same goes for a failure to follow the redirect with which it was answered.
//
// The error of a request that certainly was not sent, such as one that could
// not connect, does not match.
//
// Prefer a timeout policy or a context to [http.Client.Timeout], which replaces
// the errors that it causes with its own. To get ahead of it, such a request ends
// a twentieth of its time early, and at most 100ms. A process that stalls for
// longer than that still loses the match.
func WithUnknownOutcomes() Option { return func(c *config) { c.unknownOutcomes = true } }

// unknown marks the error of a write that may have been applied.
func unknown(err error) error {
	if errors.Is(err, resilience.ErrOutcomeUnknown) {
		return err
	}
	return &rewordedError{"outcome unknown: " + err.Error(), errors.Join(err, resilience.ErrOutcomeUnknown)}
}

// cutoffFor returns a time just before req's deadline, if an http.Client might then
// replace an unknown outcome with an error of its own. Otherwise it returns zero.
func (c *config) cutoffFor(req *http.Request) time.Time {
	//nolint:staticcheck // a client with a Timeout sets Cancel, which is the only sign of it
	if deadline, ok := req.Context().Deadline(); ok && c.unknownOutcomes && req.Cancel != nil {
		return deadline.Add(-min(time.Until(deadline)/20, 100*time.Millisecond))
	}
	return time.Time{}
}

// aheadOfClientTimeout returns a context that ends at the cutoff, if there is one and
// the request is known to be a write, or to follow one. Otherwise it returns ctx and nil.
func (x *exchange) aheadOfClientTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, applied := redirectedWrite(x.req); x.cutoff.IsZero() || x.idempotent && !applied {
		return ctx, nil
	}
	return context.WithDeadline(ctx, x.cutoff)
}

// declaredWrite is listed after the user's policies. It ends an attempt at the cutoff
// if one of them has declared the request not idempotent.
type declaredWrite struct{ x *exchange }

func (d declaredWrite) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if d.x.cutoff.IsZero() || next.Idempotent() {
		return next.Run(ctx)
	}
	early, cancel := context.WithDeadline(ctx, d.x.cutoff)
	return next.RunHolding(sameDeadline{early, ctx}, cancel)
}

// sameDeadline ends early but reports its parent's deadline, so that a caller's
// deadline which is too short still counts against no breaker.
type sameDeadline struct {
	context.Context
	parent context.Context
}

func (c sameDeadline) Deadline() (time.Time, bool) { return c.parent.Deadline() }

// singleUse is the last policy of a request whose body cannot be replayed. It is
// NotIdempotent, except that it first notes whether the user has listed that too.
type singleUse struct {
	nested.Unrepeatable
	x *exchange
}

func (s singleUse) Run(ctx context.Context, next resilience.Next) resilience.Result {
	s.x.mu.Lock()
	s.x.idempotent = s.x.idempotent && (s.x.begun || next.Idempotent())
	write := !s.x.idempotent
	s.x.mu.Unlock()
	if write {
		return declaredWrite{s.x}.Run(ctx, next)
	}
	return resilience.NotIdempotent().Run(ctx, next)
}

// explain returns the error for the caller. It adds the method and host to one
// that a policy made or changed. Any other stays as net/http would return it:
// http.Client, for one, recognises a tls.RecordHeaderError only if nothing wraps it.
func (x *exchange) explain(err error) error {
	x.mu.Lock()
	last, wrote := x.lastErr, x.sent > 0 && !x.idempotent
	x.mu.Unlock()
	if traced, ok := err.(*tracedError); ok { //nolint:errorlint // only if no policy changed it
		err = traced.err
	}
	named := same(err, last) || same(err, x.req.Context().Err()) || has[*StatusError](err)

	redirected, applied := redirectedWrite(x.req)
	switch {
	case wrote && matchesRejection(err):
		err = withoutRejection("the request may have been sent: ", err, last)
	case redirected && isRejection(err):
		err = withoutRejection("following the redirect of a request that was sent: ", err, last)
	}
	if applied && x.t.unknownOutcomes {
		err = unknown(err)
	}
	if named {
		return err
	}
	return &rewordedError{describe(x.method, x.host) + err.Error(), err}
}

// redirectedWrite reports whether req follows, by redirects, from a request that
// is not idempotent, and whether the server may have applied that one. With 307
// and 308 it asks to have the same request sent elsewhere instead.
func redirectedWrite(req *http.Request) (redirected, applied bool) {
	for resp := req.Response; resp != nil && resp.Request != nil; resp = resp.Request.Response {
		if !isIdempotent(resp.Request) {
			redirected = true
			applied = applied || resp.StatusCode != http.StatusTemporaryRedirect && resp.StatusCode != http.StatusPermanentRedirect
		}
	}
	return redirected, applied
}

// matchesRejection reports whether a caller would take err to mean "not sent".
func matchesRejection(err error) bool {
	return errors.Is(err, circuit.ErrOpen) || errors.Is(err, resilience.ErrShed)
}

// isRejection also takes in the rejections of users' policies, which are known
// only by their verdict.
func isRejection(err error) bool {
	return matchesRejection(err) || resilience.VerdictOf(err).Outcome == resilience.Inconclusive
}

// withoutRejection returns an error with err's text and outcome that matches no
// rejection. It still matches err's timeouts and status, and last, the error of the
// latest attempt.
func withoutRejection(prefix string, err, last error) error {
	var kept []error
	for _, target := range []error{
		last, context.Canceled, context.DeadlineExceeded, timeout.ErrExceeded, retry.ErrExhausted, resilience.ErrOutcomeUnknown,
	} {
		if errs.Wraps(err, target) && !matchesRejection(target) {
			kept = append(kept, target)
		}
	}
	if status, ok := errors.AsType[*StatusError](err); ok {
		kept = append(kept, status)
	}
	return resilience.Mark(&rewordedError{prefix + err.Error(), errors.Join(kept...)},
		resilience.Verdict{Outcome: resilience.VerdictOf(err).Outcome})
}
