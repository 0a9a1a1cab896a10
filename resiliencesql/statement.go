package resiliencesql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"

	"github.com/resilience/resilience"
)

var classified = []resilience.Policy{resilience.ProposeKind(propose)}

// Read runs fn, which must change nothing, through the policies. It may be
// retried and hedged. Its errors are judged by [Classify].
func Read[T any](ctx context.Context, fn func(context.Context) (T, error), policies ...resilience.Policy) (T, error) {
	if fn == nil {
		return resilience.Execute(ctx, fn)
	}
	return resilience.Execute(ctx, func(ctx context.Context) (T, error) {
		v, err := fn(ctx)
		if err != nil && timedOut(ctx) && diagnose(err) == unrecognised {
			err = withContext(ctx, err)
		}
		return v, err
	}, slices.Concat(policies, classified)...)
}

// Exec runs one statement through the policy p, on a connection that it takes
// from db for each attempt. It is never hedged, and is retried only if the
// statement certainly was not applied: no connection came in time, the node
// could not serve, or contention rolled it back. If it may have been applied,
// the error matches [ErrOutcomeUnknown].
//
// Prefer it to [database/sql.DB.ExecContext] inside [Write]. A pool sends a
// statement again when the driver reports a bad connection, and some drivers
// report that after the server has applied it.
//
// If the node is read-only or cannot serve, or the connection has gone bad, Exec
// closes db's idle connections, so that the next attempt connects afresh.
//
// For several statements, or a stored procedure, use [Tx].
func Exec(ctx context.Context, db *sql.DB, p resilience.Policy, query string, args ...any) (sql.Result, error) {
	if db == nil {
		return nil, resilience.Reject(errNilDB).Err
	}
	return applyOnce(ctx, oneStatement, func(ctx context.Context) (sql.Result, fault, error) {
		conn, err := db.Conn(ctx)
		if err != nil {
			return nil, connectFault(err), withContext(ctx, err)
		}
		defer conn.Close()

		result, err := conn.ExecContext(ctx, query, args...)
		if err == nil {
			return result, unrecognised, nil
		}
		f, badConn := unavailable, errors.Is(err, driver.ErrBadConn)
		if !badConn || !badConnMeansUnsent(db) {
			f, err = judgeWrite(ctx, err)
		}
		if f.ofNode() || badConn {
			discard(conn)
			discardIdle(ctx, db, 0)
		}
		return nil, f, err
	}, p)
}

// Write is for exactly one statement that [Exec] cannot run: one that returns
// rows, or goes through native pgx or an ORM. For more, use [Tx] or [Transact]: an
// error tells only of the statement that returned it, so a retry would repeat those
// before it. A stored procedure counts as several.
//
// It runs fn through the policies. It is never hedged, and is retried only if
// the statement certainly was not applied: no connection was made, the node
// could not serve, or contention rolled it back. If it may have been, or its
// result could not be scanned, the error matches [ErrOutcomeUnknown].
// Return as soon as the statement has run: a later error of fn's own, even a
// rejection or sql.ErrNoRows, comes back as it is although the write was applied.
//
// With lib/pq, or pgx 5.9.2 to 5.12, run the statement on a [database/sql.Conn].
// Those drivers report a lost answer as [database/sql/driver.ErrBadConn], on
// which a [database/sql.DB] sends the statement again before Write can stop it.
func Write[T any](ctx context.Context, fn func(context.Context) (T, error), policies ...resilience.Policy) (T, error) {
	if fn == nil {
		return resilience.Execute(ctx, fn)
	}
	return applyOnce(ctx, oneStatement, func(ctx context.Context) (v T, f fault, err error) {
		if v, err = fn(ctx); err != nil {
			f, err = judgeWrite(ctx, err)
		}
		return v, f, err
	}, policies...)
}

// judgeWrite returns the fault of a statement outside a transaction, and its
// error, which is made an unknown outcome if it may have been applied.
func judgeWrite(ctx context.Context, err error) (fault, error) {
	// Once the context has ended, a strange error may be a driver's way of saying so.
	if f := diagnose(err); f.inDoubt() || f == unrecognised && ctx.Err() != nil || isCancelCause(ctx, err) {
		err = unknown(ctx, err)
	}
	return faultOf(err), err
}

// connectFault returns the fault of an error from getting a connection. No
// statement has been sent by then, however the error is worded.
func connectFault(err error) fault {
	switch f := diagnose(err); f {
	case unrecognised, internal, interrupted, broken:
		return refused
	default:
		return f
	}
}
