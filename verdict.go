package resilience

import (
	"errors"
	"math"
	"strconv"
	"time"
)

// An Outcome is what an attempt says about the health of the dependency.
type Outcome uint8

const (
	// Failure means that the dependency is not healthy.
	Failure Outcome = iota
	// Success means that it is healthy, whether or not there was an error.
	Success
	// Ignored means that it answered and the request was at fault. This
	// neither trips a breaker nor clears the failures that a classic one has
	// counted. An adaptive breaker takes it for a success.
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

// maxAfter, about 18 years, is the longest wait that a Result can hold exactly.
const maxAfter = 1<<59 - 2

// validFor returns v as a Result with the error err would hold it.
func (v Verdict) validFor(err error) Verdict {
	if v.Outcome > Inconclusive {
		v.Outcome = Failure
	}
	if v.After = max(v.After, 0); v.After >= maxAfter {
		v.After = math.MaxInt64
	}
	v.Retry = v.Retry && !errors.Is(err, ErrOutcomeUnknown)
	return v
}
