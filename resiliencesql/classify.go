package resiliencesql

import (
	"errors"

	"github.com/resilience/resilience"
)

// Classify returns what a database error means. Give it to [resilience.Propose]
// for calls that do not go through [Read], [Write] or [Tx]. If idempotent is
// false, Retry is set only if the statement certainly was not applied.
//
//	Error                                   Outcome       Retry
//	nil, no rows                            Success       no
//	serialization failure, deadlock, BUSY   Success       yes
//	connection refused, nothing sent        Failure       yes
//	connection broken, timeout              Failure       if idempotent
//	disk full, corruption, outcome unknown  Failure       no
//	context cancelled                       Inconclusive  no
//	constraint, syntax, any other           Ignored       no
//
// Of joined errors, the gravest speaks.
func Classify(err error, idempotent bool) resilience.Verdict {
	if err == nil {
		return resilience.Verdict{Outcome: resilience.Success}
	}
	f := diagnose(err)
	if f != cancelled && errors.Is(err, ErrOutcomeUnknown) {
		f = unwell
	}
	return f.verdict(idempotent)
}

// A fault is a kind of error. They are in order of gravity, and from cancelled
// on the statement may have been applied.
type fault int32

const (
	unrecognised fault = iota // the program's own, as far as we can tell
	noRows
	badRequest  // the database answered, and would answer the same again
	unreadable  // it answered with a row that could not be scanned
	contention  // undone because of another transaction
	refused     // the statement was never sent
	cancelled   // a context was
	interrupted // the server stopped the statement; the connection may be fine
	broken      // the connection was lost, or no answer came in time
	unwell      // the server is in trouble that a retry will not outlast
)

func (f fault) inDoubt() bool { return f >= cancelled }

func (f fault) verdict(idempotent bool) resilience.Verdict {
	switch f {
	case noRows:
		return resilience.Verdict{Outcome: resilience.Success}
	case contention:
		return resilience.Verdict{Outcome: resilience.Success, Retry: true}
	case refused:
		return resilience.Verdict{Outcome: resilience.Failure, Retry: true}
	case cancelled:
		return resilience.Verdict{Outcome: resilience.Inconclusive}
	case interrupted, broken:
		return resilience.Verdict{Outcome: resilience.Failure, Retry: idempotent}
	case unwell:
		return resilience.Verdict{Outcome: resilience.Failure}
	default:
		return resilience.Verdict{Outcome: resilience.Ignored}
	}
}
