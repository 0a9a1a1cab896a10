package database_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencesql"
)

var readOnlyTwin = map[string]engine{
	"postgres": {server: "postgres_standby", addr: testkit.ServerAddress("postgres_standby")},
	"mariadb":  {server: "mariadb_readonly", addr: testkit.ServerAddress("mariadb_readonly")},
}

// demoted returns d with a pool of several idle connections to a read-only
// server, and a function that sends new connections to d's own server, as DNS
// does after a failover.
func (d database) demoted(t *testing.T) (_ database, failOver func()) {
	readOnly := readOnlyTwin[d.server]
	readOnly.need(t)
	p := newProxy(t, readOnly.addr, cut{})
	stale := d.at(t, p.addr())
	const idle = 5 // more than a call has attempts
	stale.SetMaxIdleConns(idle)
	for range idle {
		conn, err := stale.Conn(t.Context())
		check(t, err)
		defer conn.Close()
	}
	return stale, func() { p.target.Store(&d.addr) }
}

// createTable is a write that needs nothing to exist on the read-only server.
const createTable = "CREATE TABLE IF NOT EXISTS {} (id INT)"

var creators = map[string]func(context.Context, database, resilience.Policy) error{
	"Exec": func(ctx context.Context, d database, p resilience.Policy) error {
		_, err := resiliencesql.Exec(ctx, d.DB, p, d.sql(createTable))
		return err
	},
	"Tx": func(ctx context.Context, d database, p resilience.Policy) error {
		return resiliencesql.DoTx(ctx, d, nil, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, d.sql(createTable))
			return err
		}, p)
	},
}

func TestWriteToAReadOnlyNodeIsAFailure(t *testing.T) {
	t.Parallel()
	each(t, servers, func(t *testing.T, d database) {
		d, _ = d.demoted(t)
		var seen outcomes
		_, err := resiliencesql.Write(t.Context(), func(ctx context.Context) (sql.Result, error) {
			return d.ExecContext(ctx, d.sql(createTable))
		}, retries(), &seen)
		seen.want(t, err, "failed", "failure failure failure")
	})
}

func TestRetryReachesTheNewPrimary(t *testing.T) {
	t.Parallel()
	rejecting := mariadb
	rejecting.dsn += "?rejectReadOnly=true"
	for name, create := range creators {
		t.Run(name, func(t *testing.T) {
			each(t, []engine{pgxEngine, pq, mariadb, rejecting}, func(t *testing.T, d database) {
				d, failOver := d.demoted(t)
				failOver()
				var seen outcomes
				seen.want(t, create(t.Context(), d, inOrder(retries(), &seen)), "done", "failure success")
			})
		})
	}
}

func TestWriteInATxThatAskedToBeReadOnlyIsABadRequest(t *testing.T) {
	t.Parallel()
	each(t, servers, func(t *testing.T, d database) {
		var seen outcomes
		err := resiliencesql.DoTx(t.Context(), d, &sql.TxOptions{ReadOnly: true}, func(ctx context.Context, tx *sql.Tx) error {
			_, err := d.increment(ctx, tx, 1)
			return err
		}, retries(), &seen)
		seen.want(t, err, "failed", "ignored")
	})
}

func TestNoHostThatTakesWritesIsAFailure(t *testing.T) {
	t.Parallel()
	each(t, andNative(postgres), func(t *testing.T, d database) {
		standby := readOnlyTwin[d.server]
		standby.need(t)
		d.dsn += "&target_session_attrs=read-write"
		var seen outcomes
		seen.want(t, d.at(t, standby.addr).incrementInTx(t.Context(), retries(), &seen), "failed", "failure failure failure")
	})
}
