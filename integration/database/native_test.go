package database_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/resilience/resilience/resiliencesql"
)

// These are the ways in which Transact differs from Tx. Tests of what they share use andNative.

func TestTransactRollsBackAfterItsCallerLeavesAndKeepsTheConnection(t *testing.T) {
	t.Parallel()
	d := setUp(t, nativePgx).sized(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := resiliencesql.Transact(ctx, d.pool.Begin, func(ctx context.Context, tx pgx.Tx) (sql.Result, error) {
		defer cancel()
		return d.increment(ctx, nativeTx{tx}, 1)
	}, retries())
	if fate(err) != "failed" || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	check(t, d.incrementInTx(t.Context()))
	d.wantCounter(t, 1, 1)
	if n := d.pool.Stat().NewConnsCount(); n != 1 {
		t.Errorf("the pool made %d connections", n)
	}
}

func TestTransactThatFnCommittedIsUnknown(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]error{"and succeeds": nil, "and fails": context.DeadlineExceeded} {
		t.Run(name, func(t *testing.T) {
			d := setUp(t, nativePgx)
			_, err := resiliencesql.Transact(t.Context(), d.pool.Begin, func(ctx context.Context, tx pgx.Tx) (sql.Result, error) {
				result, err := d.increment(ctx, nativeTx{tx}, 1)
				return result, errors.Join(err, tx.Commit(ctx), then)
			}, retryEverything, retries())
			new(outcomes).want(t, err, "unknown", "")
			d.wantCounter(t, 1, 1)
		})
	}
}

func TestTransactTakesAWriteInAReadOnlyTransactionForAReadOnlyNode(t *testing.T) {
	t.Parallel()
	d := setUp(t, nativePgx)
	var seen outcomes
	_, err := d.tx(t.Context(), &sql.TxOptions{ReadOnly: true}, func(ctx context.Context, tx session) (sql.Result, error) {
		return d.increment(ctx, tx, 1)
	}, retries(), &seen)
	seen.want(t, err, "failed", "failure failure failure")
}

// The manual recommends resetting the pool.
func TestTransactReachesTheNewPrimaryOnceThePoolIsReset(t *testing.T) {
	t.Parallel()
	d := setUp(t, nativePgx)
	d, failOver := d.demoted(t)
	check(t, d.pool.Ping(t.Context()))
	failOver()
	var seen outcomes
	create := func() error {
		seen = nil
		_, err := d.tx(t.Context(), nil, func(ctx context.Context, tx session) (sql.Result, error) {
			return tx.ExecContext(ctx, d.sql(createTable))
		}, retries(), &seen)
		return err
	}
	seen.want(t, create(), "failed", "failure failure failure")
	d.pool.Reset()
	seen.want(t, create(), "done", "success")
}

func TestTransactOnAClosedPoolSaysNothingOfTheDatabase(t *testing.T) {
	t.Parallel()
	d := setUp(t, nativePgx)
	d.pool.Close()
	var seen outcomes
	seen.want(t, d.incrementInTx(t.Context(), retries(), &seen), "failed", "inconclusive")
}
