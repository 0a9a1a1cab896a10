package resiliencesql

import (
	"context"
	"errors"
	"reflect"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/errs"
)

// ErrOutcomeUnknown matches the error of a write or commit that may or may not
// have been applied. That error also matches its cause, unless the cause is a
// rejection. It is never retried, here or by an enclosing call, whatever marks and
// classifiers say: look in the database to learn what happened.
//
// It is the same value as [resilience.ErrOutcomeUnknown].
var ErrOutcomeUnknown = resilience.ErrOutcomeUnknown

type unknownError struct{ cause error }

// unknown returns the error of a write that ended with cause, and may have been
// applied.
func unknown(ctx context.Context, cause error) error {
	err := cause
	if isRejection(err) {
		err = &notRejectedError{err}
	}
	if err = withContext(ctx, err); errors.Is(err, ErrOutcomeUnknown) {
		return err
	}
	err = &unknownError{err}
	if diagnose(cause).ofOneStatement() {
		return resilience.Expected(err) // so that an enclosing breaker does not count it either
	}
	return err
}

func (e *unknownError) Error() string        { return "resiliencesql: outcome unknown: " + e.cause.Error() }
func (e *unknownError) Is(target error) bool { return target == ErrOutcomeUnknown }
func (e *unknownError) Unwrap() error        { return e.cause }
func (e *unknownError) Timeout() bool        { return errs.Timeout(e.cause) }
func (e *unknownError) ErrorType() string    { return "resiliencesql.outcome_unknown" }

func isRejection(err error) bool {
	return errors.Is(err, circuit.ErrOpen) || errors.Is(err, resilience.ErrShed)
}

// notRejectedError matches all that err does, except for rejections. A rejection
// promises that nothing ran, but a write can return another call's: errgroup
// makes a sibling's error the cause of the context.
type notRejectedError struct{ err error }

func (e *notRejectedError) Error() string { return e.err.Error() }
func (e *notRejectedError) Is(target error) bool {
	return !isRejection(target) && errors.Is(e.err, target)
}

// isCancelCause reports whether err is the cause with which ctx was cancelled. It
// is then some other call's error, and says nothing of what this statement did.
func isCancelCause(ctx context.Context, err error) bool {
	cause := context.Cause(ctx)
	return errors.Is(ctx.Err(), context.Canceled) && !errors.Is(cause, context.Canceled) &&
		reflect.ValueOf(cause).Comparable() && errors.Is(err, cause) // Is panics on what cannot be compared
}

// timedOut reports whether the deadline of ctx has passed. An unrecognised error
// is then taken for a timeout: some drivers and wrappers drop the cause.
func timedOut(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }

// withContext makes err match the error of ctx, if that has ended. The end of a
// context also comes back as sql.ErrTxDone, a bad connection, or a statement
// that the server cancelled.
func withContext(ctx context.Context, err error) error {
	if ended := ctx.Err(); ended != nil && !errors.Is(err, ended) {
		return &endedError{ended, err}
	}
	return err
}

// An endedError matches both the error of a context and what the function returned.
type endedError struct{ ended, err error }

func (e *endedError) Error() string {
	return e.ended.Error() + ": " + e.err.Error()
}

func (e *endedError) Unwrap() []error { return []error{e.ended, e.err} }
func (e *endedError) Timeout() bool   { return errs.Timeout(e.ended) || errs.Timeout(e.err) }
