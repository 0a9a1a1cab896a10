package resiliencesql

import (
	"errors"

	"github.com/resilience/resilience"
)

// Classify returns what a database error means. Prefer [Read], [Write] and the
// others to giving it to [resilience.Propose]: a verdict alone cannot declare
// contention, so an adaptive breaker would take deadlocks for throttling, and no
// error would be made an unknown outcome. If idempotent is false, Retry is set
// only if the statement certainly was not applied.
//
//	Error                                     Outcome       Retry
//	nil, no rows                              Success       no
//	deadlock, BUSY, a stale cached plan       Success       yes
//	connection refused, a read-only node      Failure       yes
//	connection broken, timeout                Failure       if idempotent
//	disk full, corruption, outcome unknown    Failure       no
//	context cancelled, an argument not sent   Inconclusive  no
//	constraint, syntax, any other             Ignored       no
//
// Of joined errors, the most serious decides.
func Classify(err error, idempotent bool) resilience.Verdict {
	if err == nil {
		return resilience.Verdict{Outcome: resilience.Success}
	}
	v, _ := propose(err, idempotent)
	return v
}

func propose(err error, idempotent bool) (resilience.Verdict, resilience.Kind) {
	return faultOf(err).reading(idempotent)
}

// faultOf is diagnose for an error that may already be an unknown outcome.
func faultOf(err error) fault {
	f := diagnose(err)
	if f != cancelled && !f.ofOneStatement() && errors.Is(err, ErrOutcomeUnknown) {
		return unwell
	}
	return f
}

// A fault is a kind of error. They are listed from the least serious.
type fault int

const (
	unrecognised fault = iota // the program's own, as far as we can tell

	// The statement was not applied.
	noRows
	unsendable  // the client could not encode it, so the database was not asked
	badRequest  // the database answered, and would answer the same again
	contention  // undone because of another transaction or a change of schema
	readOnly    // the node takes no writes, as after a failover
	unavailable // the node is connected, but serves nobody
	refused     // there was no connection to send it on

	// The statement may have been applied.
	unreadable  // it ran, and its result could not be scanned
	internal    // it hit a bug or a limit in the server, which other statements may not
	cancelled   // a context was cancelled
	interrupted // the server stopped the statement; the connection may be fine
	broken      // the connection was lost, or no answer came in time
	unwell      // the server is in trouble that a retry will not outlast
)

func (f fault) inDoubt() bool { return f >= unreadable }

// ofOneStatement reports whether f leaves a write in doubt without being a
// failure of the database.
func (f fault) ofOneStatement() bool { return f == unreadable || f == internal }

// ofNode reports whether a new connection may reach a node that can serve.
func (f fault) ofNode() bool { return f == readOnly || f == unavailable }

// reading returns the verdict of f, and its kind if the verdict does not imply that.
func (f fault) reading(idempotent bool) (resilience.Verdict, resilience.Kind) {
	switch f {
	case noRows:
		return resilience.Verdict{Outcome: resilience.Success}, 0
	case contention:
		return resilience.Verdict{Outcome: resilience.Success, Retry: true}, resilience.KindContention
	case readOnly, unavailable, refused:
		return resilience.Verdict{Outcome: resilience.Failure, Retry: true}, 0
	case unsendable, cancelled:
		return resilience.Verdict{Outcome: resilience.Inconclusive}, 0
	case interrupted, broken:
		return resilience.Verdict{Outcome: resilience.Failure, Retry: idempotent}, 0
	case unwell:
		return resilience.Verdict{Outcome: resilience.Failure}, 0
	default:
		return resilience.Verdict{Outcome: resilience.Ignored}, 0
	}
}
