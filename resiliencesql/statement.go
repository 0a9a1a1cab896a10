package resiliencesql

import (
	"context"
	"slices"

	"github.com/resilience/resilience"
)

var (
	classified = []resilience.Policy{resilience.Propose(Classify)}
	unrepeated = []resilience.Policy{resilience.NotIdempotent()}
)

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

// Write is for exactly one statement. For more, use [Tx]: an error tells only
// of the statement that returned it, so a retry would repeat those before it. A
// stored procedure counts as several.
//
// It runs fn through the policies. It is never hedged, and is retried only if
// the statement certainly was not applied: no connection was made, or contention
// rolled it back. If it may have been, the error matches [ErrOutcomeUnknown].
//
// With lib/pq, run the statement on a [database/sql.Conn] or use Tx. That driver
// reports a lost answer as [database/sql/driver.ErrBadConn], on which a
// [database/sql.DB] sends the statement again before Write can stop it.
func Write[T any](ctx context.Context, fn func(context.Context) (T, error), policies ...resilience.Policy) (T, error) {
	if fn == nil {
		return resilience.Execute(ctx, fn)
	}
	return resilience.Execute(ctx, func(ctx context.Context) (T, error) {
		v, err := fn(ctx)
		if err == nil {
			return v, nil
		}
		// Once the context has ended, a strange error may be a driver's way of saying so.
		if f := diagnose(err); f.inDoubt() || f == unrecognised && ctx.Err() != nil {
			err = unknown(withContext(ctx, err))
		} else if f == unreadable {
			err = resilience.Expected(unknown(err)) // the statement ran, or there would be no row
		}
		return v, err
	}, slices.Concat(unrepeated, policies, classified)...)
}
