package resiliencesql

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
	"github.com/resilience/resilience/retry"
)

// A Beginner starts transactions, as [*sql.DB] and [*sql.Conn] do. Only a pool
// has another connection for a retry after one is lost.
type Beginner interface {
	BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error)
}

var errNilDB = errors.New("resiliencesql: the database is nil")

// Tx begins a transaction, runs fn in it and commits, all through the policies.
// If fn returns an error or panics it rolls back. Opts may be nil. With an error
// the value is zero.
//
// It is never hedged. A retry policy runs it again from the start after
// contention, and after a lost connection or a timeout before the commit. So fn
// must have no effect outside the transaction that cannot be repeated, and must
// leave committing and rolling back to Tx. If the commit may or may not have been
// applied, the error matches [ErrOutcomeUnknown].
//
// An error of fn's own is returned untouched, is not retried unless it is marked
// to be, and does not count against a breaker. That includes a network error from
// some other service, which Tx tells from the database's by the rollback working.
func Tx[T any](ctx context.Context, db Beginner, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) (T, error), policies ...resilience.Policy) (v T, err error) {
	if fn == nil {
		return resilience.Execute[T](ctx, nil)
	}
	if check.IsNil(db) {
		return v, resilience.Reject(errNilDB).Err
	}
	// What an error means depends on when it came, and it must not be wrapped to
	// say so. Attempts take turns, but an abandoned one stores its fault late or
	// never, and then counts as broken.
	var last atomic.Int32
	last.Store(int32(broken))
	propose := resilience.Propose(func(error, bool) resilience.Verdict {
		// The attempt was rolled back, unless its error forbids a retry anyway.
		return fault(last.Swap(int32(broken))).verdict(true)
	})
	return resilience.Execute(ctx, func(ctx context.Context) (T, error) {
		v, f, err := transact(ctx, db, opts, fn)
		last.Store(int32(f))
		return v, err
	}, slices.Concat(unrepeated, policies, []resilience.Policy{propose, otherDependencies})...)
}

// otherDependencies keeps the verdict of a call that fn made to something else,
// which its retry.Error carries, from counting against the database.
var otherDependencies = resilience.MustNew(resilience.WithClassifier(
	func(err error, v resilience.Verdict) resilience.Verdict {
		if _, cutOff := errors.AsType[*endedError](err); !cutOff && gaveUp(err) {
			v.Outcome = resilience.Ignored
		}
		return v
	}))

func gaveUp(err error) bool {
	var outermost interface{ Verdict() resilience.Verdict }
	errors.As(err, &outermost)
	_, ok := outermost.(*retry.Error)
	return ok
}

func transact[T any](ctx context.Context, db Beginner, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) (T, error)) (zero T, _ fault, _ error) {
	tx, err := db.BeginTx(ctx, opts)
	if err != nil {
		return zero, diagnose(err), err
	}
	defer tx.Rollback() //nolint:errcheck // has an effect only in a panic, which says more

	v, err := fn(ctx, tx)
	var f fault
	if err != nil {
		f, err = rollBack(ctx, tx, err)
	} else if f, err = commit(ctx, tx); err == nil {
		return v, f, nil
	}
	return zero, f, err
}

// rollBack ends a transaction whose function returned err, and decides whose
// fault that was.
func rollBack(ctx context.Context, tx *sql.Tx, err error) (fault, error) {
	f := diagnose(err)
	ofConnection := f == refused || f == cancelled || f == broken
	switch rollbackErr := tx.Rollback(); {
	case timedOut(ctx) && gaveUp(err):
		return broken, &endedError{ctx.Err(), err}
	case ctx.Err() != nil:
		if ofConnection || f == interrupted || errors.Is(err, sql.ErrTxDone) || f == unrecognised && timedOut(ctx) {
			return broken, withContext(ctx, err)
		}
	case errors.Is(rollbackErr, sql.ErrTxDone):
		// The function ended the transaction itself, perhaps by committing.
		if f >= contention {
			return f, unknown(err)
		}
	case rollbackErr == nil && ofConnection:
		return unrecognised, err // ours works, so it was some other connection
	}
	return f, err
}

func commit(ctx context.Context, tx *sql.Tx) (fault, error) {
	// Commit would return the same error, but then it might be from the driver.
	if err := ctx.Err(); err != nil {
		return broken, err
	}
	err := tx.Commit()
	f := diagnose(err)
	switch {
	case err == nil:
	case errors.Is(err, sql.ErrTxDone):
		if ctx.Err() != nil {
			return broken, withContext(ctx, err) // the context's rollback came first
		}
		return badRequest, unknown(err) // the function ended the transaction itself
	case f == unrecognised:
		return broken, unknown(withContext(ctx, err))
	case f.inDoubt():
		return f, unknown(withContext(ctx, err))
	}
	return f, err
}
