package resilience

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"time"

	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/internal/errs"
)

// An Outcome is what an attempt says about the health of the dependency.
type Outcome uint8

const (
	// Failure means that the dependency is not healthy.
	Failure Outcome = iota
	// Success means that it is healthy, whether or not there was an error.
	Success
	// Ignored means that it answered and the request was at fault. This
	// neither trips a breaker nor clears the failures that it has counted.
	Ignored
	// TripNow means that it told us to back off. A breaker opens at once.
	TripNow
	// Inconclusive means that nothing was learned: the call was rejected, or
	// its caller left.
	Inconclusive
)

var outcomeNames = [...]string{"failure", "success", "ignored", "trip_now", "inconclusive"}

// String returns the outcome in snake case, such as "trip_now".
func (o Outcome) String() string {
	if int(o) < len(outcomeNames) {
		return outcomeNames[o]
	}
	return "Outcome(" + strconv.Itoa(int(o)) + ")"
}

// A Verdict is what an attempt's error means. It is decided once, when the
// function returns, and every policy reads the same one.
type Verdict struct {
	// Outcome is what the attempt says about the dependency's health.
	Outcome Outcome
	// Retry is whether running the function again is safe and may help.
	Retry bool
	// After is how long the dependency asked us to wait, or 0.
	After time.Duration
}

// ErrOutcomeUnknown matches the error of work that may or may not have taken
// effect and must not be done twice, such as a commit whose answer was lost or
// an abandoned attempt of a [NotIdempotent] call. An error that matches it is
// never retried, whatever marks and classifiers say.
//
// Not matching it proves nothing, unless an adapter says so as resiliencesql
// does: any function that ran and failed may have taken effect.
var ErrOutcomeUnknown = errors.New("resilience: outcome unknown")

// Mark attaches the verdict v to err. Like the other marks it keeps err's
// message, lets [errors.Is] and [errors.As] through, and returns nil for nil.
// An error type can do the same with a method Verdict() Verdict.
func Mark(err error, v Verdict) error {
	if err == nil {
		return nil
	}
	return &marked{wrapper{err}, v}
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

type judged interface{ Verdict() Verdict }

type wrapper struct{ err error }

func (w wrapper) Error() string { return w.err.Error() }
func (w wrapper) Unwrap() error { return w.err }
func (w wrapper) Timeout() bool { return errs.Timeout(w.err) }

type marked struct {
	wrapper
	verdict Verdict
}

func (m *marked) Verdict() Verdict { return m.verdict }

type adjusted struct {
	wrapper
	retry bool
	after time.Duration
}

// applyMarks returns v as the marks in err leave it, and whether there were
// any. Of joined errors, the first that is marked speaks.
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

// Propose returns a policy with which an adapter, which knows the errors of a
// protocol, replaces the verdict that is first proposed for an error. Marks and
// classifiers then apply as usual, and the error is not wrapped. If several are
// listed, the innermost proposes.
//
// When idempotent is false, propose must set Retry only if the attempt
// certainly had no effect.
func Propose(propose func(err error, idempotent bool) Verdict) Policy {
	var problems check.Problems
	check.NotNil(&problems, "Propose", propose)
	return &proposer{propose, check.Err("resilience", &problems)}
}

type proposer struct {
	propose func(err error, idempotent bool) Verdict
	err     error
}

func (p *proposer) Err() error { return p.err }

func (p *proposer) Run(ctx context.Context, next Next) Result {
	if p.err != nil {
		return Reject(p.err)
	}
	next = next.enter()
	next.scope.propose = p.propose
	return next.Run(ctx)
}

func proposeDefault(err error, idempotent bool) Verdict {
	if errors.Is(err, sql.ErrNoRows) {
		return Verdict{Outcome: Success}
	}
	return Verdict{Outcome: Failure, Retry: idempotent}
}
