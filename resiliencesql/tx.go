package resiliencesql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
	"time"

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
// It is also run again if the node cannot serve, or is read-only when opts did not
// ask for that, as after SET TRANSACTION READ ONLY. A pool's idle connections are
// closed first, as in [Exec].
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
	begin := func(ctx context.Context) (sqlTx, error) {
		tx, err := db.BeginTx(ctx, opts)
		return sqlTx{tx}, err
	}
	return applyOnce(ctx, transaction, func(ctx context.Context) (T, fault, error) {
		v, f, err := attemptTx(ctx, begin, func(ctx context.Context, s sqlTx) (T, error) { return fn(ctx, s.tx) })
		if f == readOnly && opts != nil && opts.ReadOnly {
			f = badRequest
		}
		switch p, ok := db.(pool); {
		case !ok || err == nil || gaveUp(err): // a nested call's error may be another database's
		case f.ofNode():
			discardIdle(ctx, p, 1) // at least the one that the transaction has just given back
		case f == broken && errors.Is(err, driver.ErrBadConn) && badConnMeansUnsent(p):
			discardIdle(ctx, p, 0) // perhaps a read-only node; the pool has closed ours itself
		}
		return v, f, err
	}, slices.Concat(policies, []resilience.Policy{otherDependencies})...)
}

// DoTx is [Tx] for a function that returns no value.
func DoTx(ctx context.Context, db Beginner, opts *sql.TxOptions, fn func(context.Context, *sql.Tx) error, policies ...resilience.Policy) error {
	if fn == nil {
		return resilience.Do(ctx, nil)
	}
	_, err := Tx(ctx, db, opts, func(ctx context.Context, tx *sql.Tx) (struct{}, error) {
		return struct{}{}, fn(ctx, tx)
	}, policies...)
	return err
}

// Transact is [Tx] for native pgx, and other clients whose transactions commit and
// roll back with a context: Transact(ctx, pool.Begin, fn, policies). It has the same
// rules for what is run again and what is unknown. Begin must start a new transaction
// each time, and not a savepoint.
//
// It rolls back when fn returns, even if the context has ended, and waits at most
// a second for that. Unlike Tx it cannot close a pool's idle connections after a
// failover, or know that begin asked for a read-only transaction: a write in one
// is retried and counts against a breaker, as on a read-only node.
func Transact[X interface {
	Commit(context.Context) error
	Rollback(context.Context) error
}, T any](ctx context.Context, begin func(context.Context) (X, error), fn func(context.Context, X) (T, error), policies ...resilience.Policy) (v T, err error) {
	if fn == nil {
		return resilience.Execute[T](ctx, nil)
	}
	if begin == nil {
		return v, resilience.Reject(errors.New("resiliencesql: the function that begins a transaction is nil")).Err
	}
	return applyOnce(ctx, transaction, func(ctx context.Context) (T, fault, error) {
		return attemptTx(ctx, begin, fn)
	}, slices.Concat(policies, []resilience.Policy{otherDependencies})...)
}

// otherDependencies is for a function that calls another service and returns
// that call's retry.Error. Its verdict must not count against the database.
var otherDependencies = resilience.MustNew(resilience.WithClassifier(
	func(err error, v resilience.Verdict) resilience.Verdict {
		if _, cutOff := errors.AsType[*endedError](err); !cutOff && gaveUp(err) {
			v.Outcome = resilience.Ignored
		}
		return v
	}))

// gaveUp reports whether err is from a nested call that gave up retrying, with no
// mark around it to override that call's verdict.
func gaveUp(err error) bool {
	var outermost interface{ Verdict() resilience.Verdict }
	errors.As(err, &outermost)
	_, ok := outermost.(*retry.Error)
	return ok
}

// An openTx is a transaction that has begun.
type openTx interface {
	Commit(context.Context) error
	Rollback(context.Context) error
}

// A sqlTx is an openTx that goes by the context with which it began.
type sqlTx struct{ tx *sql.Tx }

func (s sqlTx) Commit(context.Context) error   { return s.tx.Commit() }
func (s sqlTx) Rollback(context.Context) error { return s.tx.Rollback() }

// attemptTx runs a transaction once, from its beginning to its commit or rollback.
func attemptTx[X openTx, T any](ctx context.Context, begin func(context.Context) (X, error), fn func(context.Context, X) (T, error)) (zero T, f fault, err error) {
	tx, err := begin(ctx)
	if err != nil {
		if f = diagnose(err); f == internal {
			f = refused // there is no statement to blame: it is how some proxies turn a connection away
		}
		return zero, f, err
	}
	ended := false
	defer func() {
		if !ended { // fn has panicked, or the commit has failed
			_ = rollBack(ctx, tx)
		}
	}()

	v, err := fn(ctx, tx)
	if err == nil {
		err = ctx.Err() // checked here because the same error from Commit could mean that it was sent
	}
	if err != nil {
		ended = true
		f, err = judgeRollback(ctx, err, rollBack(ctx, tx))
	} else if err = tx.Commit(ctx); err != nil {
		f, err = judgeCommit(ctx, err)
	} else {
		ended = true
		return v, unrecognised, nil
	}
	return zero, f, err
}

// maxRollbackWait is how far a silent connection can keep a call past its timeout.
// A rollback that is cut short costs a connection: the server undoes the work anyway.
const maxRollbackWait = time.Second

// rollBack works even if ctx has ended, so that a healthy connection can be reused.
func rollBack(ctx context.Context, tx openTx) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxRollbackWait)
	defer cancel()
	return tx.Rollback(ctx)
}

// judgeRollback decides whose fault it was that a transaction's function returned
// err, given how the rollback then went.
func judgeRollback(ctx context.Context, err, rollbackErr error) (fault, error) {
	f := diagnose(err)
	ofConnection := f == refused || f == cancelled || f == broken
	switch {
	case endedByFunction(ctx, rollbackErr):
		if f >= contention || isRejection(err) || ctx.Err() != nil {
			return f, unknown(ctx, err) // it may have committed, so err must not invite a retry
		}
	case timedOut(ctx) && gaveUp(err):
		return broken, &endedError{ctx.Err(), err}
	case ctx.Err() != nil:
		if ofConnection || f == interrupted || errors.Is(err, sql.ErrTxDone) || f == unrecognised && timedOut(ctx) {
			return broken, withContext(ctx, err)
		}
	case rollbackErr == nil && ofConnection:
		return unrecognised, err // the rollback worked, so the error is from some other connection
	}
	return f, err
}

// judgeCommit returns the fault of a commit's error, and that error, which is made
// an unknown outcome if the transaction may have been applied.
func judgeCommit(ctx context.Context, err error) (fault, error) {
	switch f := diagnose(err); {
	case endedByFunction(ctx, err):
		return badRequest, unknown(ctx, err)
	case errors.Is(err, sql.ErrTxDone):
		return broken, withContext(ctx, err) // database/sql rolled back when the context ended
	case f == unrecognised:
		return broken, unknown(ctx, err)
	case f.inDoubt():
		return f, unknown(ctx, err)
	default:
		return f, err
	}
}

// endedByFunction reports whether err, from Commit or Rollback, says that the user's
// function had already ended the transaction. The text is that of pgx.ErrTxClosed.
func endedByFunction(ctx context.Context, err error) bool {
	return errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil || err != nil && strings.HasSuffix(err.Error(), "tx is closed")
}
