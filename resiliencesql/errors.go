package resiliencesql

import (
	"context"
	"errors"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/errs"
)

// ErrOutcomeUnknown matches the error of a write or commit that may or may not
// have been applied. That error also matches its cause. It is never retried,
// here or by an enclosing call, whatever marks and classifiers say: look in the
// database to learn what happened.
//
// It is the same value as [resilience.ErrOutcomeUnknown].
var ErrOutcomeUnknown = resilience.ErrOutcomeUnknown

type unknownError struct{ cause error }

func unknown(cause error) error {
	if errors.Is(cause, ErrOutcomeUnknown) {
		return cause
	}
	return &unknownError{cause}
}

func (e *unknownError) Error() string        { return "resiliencesql: outcome unknown: " + e.cause.Error() }
func (e *unknownError) Is(target error) bool { return target == ErrOutcomeUnknown }
func (e *unknownError) Unwrap() error        { return e.cause }
func (e *unknownError) Timeout() bool        { return errs.Timeout(e.cause) }
func (e *unknownError) ErrorType() string    { return "resiliencesql.outcome_unknown" }

// timedOut reports whether an error that is not recognised may be how a driver,
// or a wrapper that drops its cause, says that no answer came.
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

type endedError struct{ ended, err error }

func (e *endedError) Error() string {
	return e.ended.Error() + ": " + e.err.Error()
}

func (e *endedError) Unwrap() []error { return []error{e.ended, e.err} }
func (e *endedError) Timeout() bool   { return errs.Timeout(e.ended) || errs.Timeout(e.err) }
