// Package timeout bounds how long a call may take.
//
// A timeout bounds everything inside it. Listed first it covers the whole call,
// queueing, retries and their sleeps included. A second one listed after a
// retry bounds each attempt, so that one hung attempt does not use up the time
// for all.
//
// An attempt that a timeout cuts off is a failure, so a hung dependency opens a
// breaker whichever side of it the timeout is on. That is the reason to use
// this package rather than [context.WithTimeout] around the call: a caller's own
// short deadline says little about the dependency, and is not held against it.
//
// In a stream it bounds each wait, not the whole: first the wait for the first
// item, and then each silence. See [resilience.Stream] and [WithIdle].
//
// A timeout only ends the context. For a function that ignores its context, see
// [WithAbandon].
package timeout

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
)

// EventExceeded reports a call that was cut off, or a stream that was silent for
// too long. Its attribute is timeout.
const EventExceeded = "timeout.exceeded"

// ErrExceeded matches the error of a call that a [Timeout] cut off. That error
// also matches [context.DeadlineExceeded] and what the function returned, and
// its Timeout method reports true. A caller's own deadline or cancellation does
// not match.
var ErrExceeded = errors.New("timeout: exceeded")

// A Timeout is a policy that gives the rest of the call a deadline. A success
// that arrives after it is still returned as a success.
type Timeout struct {
	config
	limit     time.Duration
	cause     error // of the contexts that it ends
	idleCause error // of the streams that it ends
	err       error
}

type config struct {
	abandon bool
	idle    time.Duration
}

// An Option configures a [Timeout]. A nil Option does nothing.
type Option func(*config)

// WithAbandon returns to the caller on time even if the function ignores its
// context. The function runs on its own goroutine and keeps its permits until
// it really ends, so a bulkhead bounds how many are left behind: calls if it is
// outside a retry, attempts if it is inside. Its late result is discarded, and a
// late panic is a [resilience.EventLatePanic].
//
// The function may then run after the call has returned, so it must not write
// to the caller's variables, or use what the caller pools. On an HTTP server, put
// a router such as chi or gin inside resiliencehttp.NewHandler: under the router,
// an abandoned handler can read another request's parameters.
func WithAbandon() Option { return func(c *config) { c.abandon = true } }

// WithIdle sets how long a stream may be silent after its first item. By default
// that is as long as the wait for the first. With 0 this timeout sets no limit, as
// suits a watch on something that seldom changes. d must not be negative. If a
// stream is inside several timeouts, that of standard.New included, the shortest
// limit applies.
func WithIdle(d time.Duration) Option { return func(c *config) { c.idle = d } }

// New returns a timeout of d, which must be above 0.
func New(d time.Duration, opts ...Option) *Timeout {
	c := config{idle: max(d, 0)}
	check.Apply(&c, opts)
	var problems check.Problems
	check.Require(&problems, d > 0, "New", d, "above 0")
	check.Require(&problems, c.idle >= 0, "WithIdle", c.idle, "0 or more")
	return &Timeout{
		config: c, limit: d, err: check.Err("timeout", &problems),
		cause: &exceededError{limit: d}, idleCause: &exceededError{limit: c.idle, idle: true},
	}
}

// Err reports bad arguments to [New]. If there are any, every call is rejected.
func (t *Timeout) Err() error { return t.err }

// Describe implements [resilience.Describer].
func (t *Timeout) Describe() resilience.Description {
	settings := []slog.Attr{slog.Duration("timeout", t.limit)}
	if t.idle != t.limit {
		settings = append(settings, slog.Duration("idle", t.idle))
	}
	if t.abandon {
		settings = append(settings, slog.Bool("abandon", true))
	}
	return resilience.Description{Kind: "timeout", Settings: settings}
}

// Run implements [resilience.Policy].
func (t *Timeout) Run(parent context.Context, next resilience.Next) resilience.Result {
	if t.err != nil {
		return resilience.Reject(t.err)
	}
	ctx, cancel := context.WithTimeoutCause(parent, t.limit, t.cause)
	if t.abandon {
		next = next.WithAbandon(ctx)
	}
	r := next.RunHolding(ctx, cancel)
	// The parent has the same cause if this Timeout also wraps an enclosing
	// call and fired there. That one reports it.
	if r.Err != nil && t.ended(ctx) && !t.ended(parent) {
		r.Err = &exceededError{limit: t.limit, err: r.Err}
		report(parent, next, t.limit, r.Err)
	}
	if stream := r.Flow(); stream != nil {
		t.limitSilence(parent, next, stream)
	}
	return r
}

func (t *Timeout) limitSilence(ctx context.Context, next resilience.Next, stream *resilience.Flow) {
	stream.LimitIdle(t.idle, t.idleCause)
	stream.OnEnd(func(r resilience.Result) resilience.Result {
		if errors.Is(r.Err, t.idleCause) {
			report(ctx, next, t.idle, r.Err)
		}
		return r
	})
}

// ended reports whether t itself ended ctx.
func (t *Timeout) ended(ctx context.Context) bool {
	return context.Cause(ctx) == t.cause //nolint:errorlint // a cause that only wraps it came from another call
}

func report(ctx context.Context, next resilience.Next, limit time.Duration, err error) {
	if next.Observed() {
		next.Emit(ctx, resilience.Event{
			Name: EventExceeded, Level: slog.LevelWarn, Message: "timeout exceeded", Err: err,
			Attrs: []slog.Attr{slog.Duration("timeout", limit)},
		})
	}
}

// exceededError is also the context's cause, with a nil err. HTTP/1 returns the
// cause as its error, so both must look like a deadline.
type exceededError struct {
	limit time.Duration
	idle  bool // it was a silence in a stream
	err   error
}

func (e *exceededError) Error() string {
	msg := "timeout: exceeded " + e.limit.String()
	if e.idle {
		msg += " of silence"
	}
	if e.err == nil {
		return msg
	}
	if inner, ok := errors.AsType[*exceededError](e.err); ok && inner.limit == e.limit {
		return e.err.Error()
	}
	return msg + ": " + e.err.Error()
}

func (e *exceededError) Is(target error) bool {
	return target == ErrExceeded || target == context.DeadlineExceeded ||
		target == resilience.ErrPolicyTimeout
}

// Limit lets a nested call tell how much of the timeout its attempt had.
func (e *exceededError) Limit() time.Duration { return e.limit }

func (e *exceededError) Unwrap() error     { return e.err }
func (e *exceededError) Timeout() bool     { return true }
func (e *exceededError) ErrorType() string { return "timeout.exceeded" }
