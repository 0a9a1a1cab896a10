package resilience

import (
	"errors"
	"fmt"

	"github.com/resilience/resilience/internal/errs"
)

// ErrOutcomeUnknown matches the error of work that may or may not have taken
// effect and must not be done twice, such as a commit whose answer was lost or a
// [NotIdempotent] call that timed out. An error that matches it is never retried,
// whatever marks and classifiers say, and no fallback stands in for it.
//
// Not matching it proves nothing, unless an adapter says so as resiliencesql
// does: any function that ran and failed may have taken effect.
var ErrOutcomeUnknown = errors.New("resilience: outcome unknown")

// outcomeUnknown makes err match ErrOutcomeUnknown.
func outcomeUnknown(err error) error {
	if errors.Is(err, ErrOutcomeUnknown) {
		return err
	}
	return wrapper{fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)}
}

// ErrShed matches the error of a call that a limiter rejected to keep load
// down: a bulkhead, a rate limiter or a full keyed set. An open circuit does not
// match. Servers answer it with 429 or ResourceExhausted, which do not open
// their clients' breakers, so wrap it in the error of a limiter of your own.
var ErrShed = errors.New("resilience: load shed")

// ErrThrottled lets an error say that the dependency is healthy but answered
// "not now", when its verdict cannot: a 429 to a POST is not retried, and so has
// the verdict of a 404. The errors of [Throttled] match it. A policy asks with
// [Result.Throttled], which covers the other ways of saying so.
var ErrThrottled = errors.New("resilience: throttled")

// ErrPolicyTimeout tells a policy's deadline from a caller's. A policy that
// sets a deadline gives [context.WithTimeoutCause] a cause that matches it, and
// calls nested inside then count an attempt that it cuts off as a [Failure].
//
// The cause may have a method Limit() time.Duration, which returns the length
// of the timeout. A nested attempt that started with less than half of that
// left, and no more than its [WithDeadlineFloor], is then [Inconclusive].
var ErrPolicyTimeout = errors.New("resilience: a policy's deadline passed")

// A wrapper has the message and the Timeout method of the error that it holds.
type wrapper struct{ err error }

func (w wrapper) Error() string { return w.err.Error() }
func (w wrapper) Unwrap() error { return w.err }
func (w wrapper) Timeout() bool { return errs.Timeout(w.err) }

var (
	errNilFunc   = errors.New("resilience: the function is nil")
	errNilPolicy = errors.New("resilience: a policy is nil")
	errDiscarded = errors.New("resilience: a policy chose an attempt that was already discarded")
)
