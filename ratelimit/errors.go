package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/errs"
)

// ErrLimited matches the error of a call that a [Limiter] turned away before its
// function ran. That error is a [*LimitedError]. A call whose context ends while
// it waits matches the context's error instead. ErrLimited itself matches
// [resilience.ErrShed].
var ErrLimited = errs.Sentinel("ratelimit: limited", resilience.ErrShed)

// ErrTooHeavy matches the error of a call whose weight, given to [Limiter.Weigh], is
// more than the burst. Its function did not run, and coming back will not help:
// split the work.
var ErrTooHeavy = errors.New("ratelimit: too heavy")

type reason string

const (
	reasonWaitTooLong reason = "wait_too_long"
	reasonQueueFull   reason = "queue_full"
	reasonPaused      reason = "paused"
)

// A LimitedError is a rejection by a [Limiter].
type LimitedError struct {
	reason reason
	wait   time.Duration
}

// RetryAfter returns how long it was, at the rejection, until there would be a
// token that no waiting call had a claim to. Nothing is reserved, so others may
// take it first. A Limiter always knows the time: the second result is there so
// that one interface covers this and an open circuit.
func (e *LimitedError) RetryAfter() (time.Duration, bool) { return e.wait, e.wait > 0 }

func (e *LimitedError) Error() string {
	msg := "ratelimit: limited, "
	switch e.reason {
	case reasonQueueFull:
		msg += "the queue is full, "
	case reasonPaused:
		msg += "paused, "
	case reasonWaitTooLong:
	}
	return msg + "next token in " + max(e.wait.Round(time.Millisecond), time.Millisecond).String()
}

// Is reports whether target is [ErrLimited] or [resilience.ErrShed].
func (e *LimitedError) Is(target error) bool { return errors.Is(ErrLimited, target) }

// Verdict makes the rejection inconclusive, and not retried, in enclosing calls.
func (e *LimitedError) Verdict() resilience.Verdict {
	return resilience.Verdict{Outcome: resilience.Inconclusive}
}

// ErrorType names the error for telemetry: "ratelimit.limited".
func (e *LimitedError) ErrorType() string { return "ratelimit.limited" }

// A weightError is a weight that the limiter can never grant.
type weightError struct{ tokens, burst int }

func (e *weightError) Error() string {
	return fmt.Sprintf("ratelimit: Weigh(%d): must be from 0 to the burst, %d", e.tokens, e.burst)
}
func (e *weightError) Is(target error) bool { return target == ErrTooHeavy && e.tokens > e.burst }
func (e *weightError) ErrorType() string    { return "ratelimit.weight" }

// A waitError is the end of a context before its call had a token.
type waitError struct{ err error }

func (e *waitError) Error() string { return "ratelimit: waiting for a token: " + e.err.Error() }
func (e *waitError) Unwrap() error { return e.err }
func (e *waitError) Timeout() bool { return errs.Timeout(e.err) }

func (e *waitError) ErrorType() string {
	if errors.Is(e.err, context.Canceled) {
		return "canceled"
	}
	return "ratelimit.deadline"
}
