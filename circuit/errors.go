package circuit

import (
	"errors"
	"time"

	"github.com/resilience/resilience"
)

// ErrOpen matches the error of a call that a [Breaker] rejected before its
// function ran. That error is an [*OpenError].
var ErrOpen = errors.New("circuit: open")

// An OpenError is a rejection by a [Breaker].
type OpenError struct {
	state State
	wait  time.Duration // 0 if unknown
}

// RetryAfter returns how long it was, at the rejection, until a probe would be
// admitted. It returns false if that is not known: probes were in flight, or the
// circuit was forced open.
func (e *OpenError) RetryAfter() (time.Duration, bool) { return e.wait, e.wait > 0 }

func (e *OpenError) Error() string {
	switch {
	case e.state == HalfOpen:
		return "circuit: half-open, waiting for a probe's result"
	case e.wait == 0:
		return "circuit: forced open"
	}
	return "circuit: open, next probe in " + max(e.wait.Round(time.Millisecond), time.Millisecond).String()
}

// Is reports whether target is [ErrOpen].
func (e *OpenError) Is(target error) bool { return target == ErrOpen }

// Verdict makes the rejection inconclusive, and not retried, in enclosing calls.
func (e *OpenError) Verdict() resilience.Verdict {
	return resilience.Verdict{Outcome: resilience.Inconclusive}
}

// ErrorType names the error for telemetry: "circuit.open".
func (e *OpenError) ErrorType() string { return "circuit.open" }
