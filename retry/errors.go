package retry

import (
	"context"
	"errors"
	"fmt"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/errs"
)

var (
	// ErrExhausted matches the error of a call that used all of its attempts.
	ErrExhausted = errors.New("retry: attempts exhausted")
	// ErrBudgetExhausted matches the error of a call that the [Budget] did not
	// let retry.
	ErrBudgetExhausted = errors.New("retry: budget exhausted")
)

// A Reason is why a [Retry] gave up.
type Reason string

// The reasons, as they appear in an [Error] and in [EventGivingUp].
const (
	ReasonExhausted  Reason = "exhausted"        // matches ErrExhausted
	ReasonBudget     Reason = "budget_exhausted" // matches ErrBudgetExhausted
	ReasonDeadline   Reason = "deadline"         // passed, or too near; matches context.DeadlineExceeded
	ReasonCanceled   Reason = "canceled"         // matches context.Canceled
	ReasonRetryAfter Reason = "retry_after"      // the dependency asked for too long a wait
	ReasonThrottled  Reason = "throttled"        // the outcome was TripNow
	ReasonRejected   Reason = "rejected"         // a policy further in refused the next attempt
)

var reasons = map[Reason]struct {
	text    string
	matches error
}{
	ReasonExhausted:  {"", ErrExhausted},
	ReasonBudget:     {" (retry budget exhausted)", ErrBudgetExhausted},
	ReasonDeadline:   {" (no time left before the deadline)", context.DeadlineExceeded},
	ReasonCanceled:   {" (context canceled)", context.Canceled},
	ReasonRetryAfter: {" (asked to wait too long)", nil},
	ReasonThrottled:  {" (told to back off)", nil},
	ReasonRejected:   {" (the next was rejected)", nil},
}

// An Error is returned when a [Retry] gives up on an error that was retryable.
// It matches Err, and what its [Reason] stands for.
type Error struct {
	// Attempts is how many were made.
	Attempts int
	Reason   Reason
	// Err is the error of the last of them.
	Err error

	verdict resilience.Verdict
	kind    resilience.Kind
}

func (e *Error) Error() string {
	noun := "attempts"
	if e.Attempts == 1 {
		noun = "attempt"
	}
	return fmt.Sprintf("retry: gave up after %d %s%s: %v", e.Attempts, noun, reasons[e.Reason].text, e.Err)
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Is reports whether target is what the reason stands for. An Error also matches
// [resilience.ErrThrottled] if what it gave up on was "not now".
func (e *Error) Is(target error) bool {
	if target == resilience.ErrThrottled {
		return e.kind == resilience.KindThrottled
	}
	return target != nil && target == reasons[e.Reason].matches
}

// Timeout reports whether time ran out, or Err is a timeout.
func (e *Error) Timeout() bool { return e.Reason == ReasonDeadline || errs.Timeout(e.Err) }

// Verdict returns the outcome of the sequence. It refuses retry, so that an
// enclosing call does not multiply the attempts unless it marks the error.
func (e *Error) Verdict() resilience.Verdict { return e.verdict }

// Kind returns the kind of the sequence, which an enclosing call then has too.
func (e *Error) Kind() resilience.Kind { return e.kind }

// ErrorType names the error for telemetry: "retry." and the reason.
func (e *Error) ErrorType() string { return "retry." + string(e.Reason) }
