package resilience

import (
	"time"
)

// Mark attaches the verdict v to err. Like the other marks it keeps err's
// message, lets [errors.Is] and [errors.As] through, and returns nil for nil.
// An error type can do the same with a method Verdict() Verdict.
func Mark(err error, v Verdict) error {
	if err == nil {
		return nil
	}
	return &marked{wrapper: wrapper{err}, verdict: v}
}

// Expected marks err as an ordinary answer, such as not found or invalid
// input: it is [Ignored] and not retried. Being an answer, it counts as a good
// probe of a half-open breaker. Mark an error that never reached the dependency
// [Inconclusive] instead.
func Expected(err error) error { return Mark(err, Verdict{Outcome: Ignored}) }

// Permanent marks err as not worth retrying. Its outcome stands.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &adjusted{wrapper: wrapper{err}}
}

// RetryAfter marks err as worth retrying, no sooner than d from now. Its
// outcome stands.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &adjusted{wrapper{err}, true, d}
}

// Throttled marks err as the dependency's "not now", such as a quota that is used
// up. It is retried, no sooner than after from now, and is no failure to a classic
// breaker. The error matches [ErrThrottled]. Pass 0 if no wait was asked for.
//
// The mark says that the attempt had no effect, so a [NotIdempotent] call is
// retried too.
func Throttled(err error, after time.Duration) error {
	if err == nil {
		return nil
	}
	return &marked{wrapper{err}, Verdict{Outcome: Success, Retry: true, After: after}, true}
}

// A judged error carries its own verdict.
type judged interface {
	error
	Verdict() Verdict
}

// A marked error replaces the verdict of the one that it holds.
type marked struct {
	wrapper
	verdict   Verdict
	throttled bool
}

func (m *marked) Verdict() Verdict     { return m.verdict }
func (m *marked) Is(target error) bool { return m.throttled && target == ErrThrottled }

// An adjusted error changes only whether and when to retry.
type adjusted struct {
	wrapper
	retry bool
	after time.Duration
}

// applyMarks applies the marks in err's chain to v, and reports whether there were
// any. Of joined errors, the first that has a mark decides.
func applyMarks(err error, v Verdict) (Verdict, bool) {
	switch e := err.(type) { //nolint:errorlint // this is the walk
	case judged:
		return e.Verdict(), true
	case *adjusted:
		v, _ = applyMarks(e.err, v)
		if v.Retry = e.retry; e.retry {
			v.After = e.after
		}
		return v, true
	case interface{ Unwrap() error }:
		return applyMarks(e.Unwrap(), v)
	case interface{ Unwrap() []error }:
		for _, err := range e.Unwrap() {
			if v, ok := applyMarks(err, v); ok {
				return v, true
			}
		}
	}
	return v, false
}

// VerdictOf returns the verdict that err carries by itself: that of its marks
// or its Verdict method, as a rejection has. Classifiers and adapters are not
// consulted, so any other error is a [Failure] without retry. Nil is a [Success].
func VerdictOf(err error) Verdict {
	if err == nil {
		return Verdict{Outcome: Success}
	}
	v, _ := applyMarks(err, Verdict{})
	return v.validFor(err)
}
