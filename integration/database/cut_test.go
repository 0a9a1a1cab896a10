package database_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// eachCut runs test for each server and each way to lose the request with word.
func eachCut(t *testing.T, engines []engine, word string, test func(t *testing.T, d database, proxy string, applied int)) {
	for name, c := range map[string]cut{
		"request lost, FIN": {word: word},
		"request lost, RST": {word: word, reset: true},
		"answer lost, FIN":  {word: word, deliver: true},
		"answer lost, RST":  {word: word, deliver: true, reset: true},
	} {
		applied := 0
		if c.deliver {
			applied = 1
		}
		t.Run(name, func(t *testing.T) {
			each(t, engines, func(t *testing.T, d database) { test(t, d, d.proxy(t, c), applied) })
		})
	}
}

var retryEverything = resilience.MustNew(resilience.WithClassifier(func(_ error, v resilience.Verdict) resilience.Verdict {
	v.Retry = true
	return v
}))

func TestCutWriteIsNeverAppliedTwice(t *testing.T) {
	t.Parallel()
	eachCut(t, []engine{pgxEngine, mariadb}, marker, func(t *testing.T, d database, proxy string, applied int) {
		db := d.at(t, proxy)
		var seen outcomes
		_, err := resiliencesql.Write(t.Context(), func(ctx context.Context) (sql.Result, error) {
			return d.increment(ctx, db, 1)
		}, retryEverything, retries(), &seen)
		seen.want(t, err, "unknown", "failure")
		d.wantCounter(t, 1, applied)
	})
}

func TestCutWriteOnAConnIsNeverAppliedTwice(t *testing.T) {
	t.Parallel()
	eachCut(t, servers, marker, func(t *testing.T, d database, proxy string, applied int) {
		db := d.at(t, proxy).DB
		query, args := d.sql(incrementFirst), []any{marker}
		var seen outcomes
		_, err := resiliencesql.Write(t.Context(), func(ctx context.Context) (sql.Result, error) {
			conn, err := db.Conn(ctx)
			if err != nil {
				return nil, err
			}
			defer conn.Close()
			return conn.ExecContext(ctx, query, args...)
		}, retryEverything, retries(), &seen)
		seen.want(t, err, "unknown", "failure")
		d.wantCounter(t, 1, applied)
	})
}

func TestCutExecIsNeverAppliedTwice(t *testing.T) {
	t.Parallel()
	eachCut(t, servers, marker, func(t *testing.T, d database, proxy string, applied int) {
		var seen outcomes
		err := d.at(t, proxy).incrementByExec(t.Context(), inOrder(retryEverything, retries(), &seen))
		seen.want(t, err, "unknown", "failure")
		d.wantCounter(t, 1, applied)
	})
}

// This is why Write's doc warns about lib/pq. If it fails, the warning can go.
func TestPoolResendsACutWriteByItselfWithLibPQ(t *testing.T) {
	t.Parallel()
	d := setUp(t, pq)
	_, err := d.increment(t.Context(), d.at(t, d.proxy(t, cut{word: marker, deliver: true})), 1)
	check(t, err)
	d.wantCounter(t, 1, 2)
}

func TestCutReadIsRepeated(t *testing.T) {
	t.Parallel()
	eachCut(t, servers, marker, func(t *testing.T, d database, proxy string, _ int) {
		db := d.at(t, proxy)
		var seen outcomes
		_, err := resiliencesql.Read(t.Context(), func(ctx context.Context) (int, error) {
			conn, err := db.Conn(ctx) // or the pool might hide the fault
			check(t, err)
			defer conn.Close()
			return d.counter(ctx, conn, 1)
		}, retries(), &seen)
		seen.want(t, err, "done", "failure success")
	})
}

func TestTxCutBeforeItsCommitRunsAgain(t *testing.T) {
	t.Parallel()
	eachCut(t, andNative(servers), marker, func(t *testing.T, d database, proxy string, _ int) {
		var seen outcomes
		seen.want(t, d.at(t, proxy).incrementInTx(t.Context(), retries(), &seen), "done", "failure success")
		d.wantCounter(t, 1, 1)
	})
}

func TestTxCutInItsCommitIsNeverAppliedTwice(t *testing.T) {
	t.Parallel()
	eachCut(t, andNative(servers), "commit", func(t *testing.T, d database, proxy string, applied int) {
		var seen outcomes
		seen.want(t, d.at(t, proxy).incrementInTx(t.Context(), retryEverything, retries(), &seen), "unknown", "failure")
		d.wantCounter(t, 1, applied)
	})
}

func TestCutNativePgxWriteIsNeverAppliedTwice(t *testing.T) {
	t.Parallel()
	for word, write := range map[string]func(context.Context, *pgxpool.Pool, string) (pgconn.CommandTag, error){
		marker: func(ctx context.Context, pool *pgxpool.Pool, query string) (pgconn.CommandTag, error) {
			return pool.Exec(ctx, query, marker)
		},
		"commit": func(ctx context.Context, pool *pgxpool.Pool, query string) (tag pgconn.CommandTag, err error) {
			err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				tag, err = tx.Exec(ctx, query, marker)
				return err
			})
			return tag, err
		},
	} {
		t.Run(word, func(t *testing.T) {
			eachCut(t, []engine{pgxEngine}, word, func(t *testing.T, d database, proxy string, applied int) {
				pool, err := pgxpool.New(t.Context(), fmt.Sprintf(d.dsn, proxy))
				check(t, err)
				defer pool.Close()
				var seen outcomes
				_, err = resiliencesql.Write(t.Context(), func(ctx context.Context) (pgconn.CommandTag, error) {
					return write(ctx, pool, d.sql(incrementFirst))
				}, retryEverything, retries(), &seen)
				seen.want(t, err, "unknown", "failure")
				d.wantCounter(t, 1, applied)
			})
		})
	}
}

// The caller cancels only once the proxy holds the answer, so no clock is raced.
func TestCommitWhoseAnswerNeverComes(t *testing.T) {
	t.Parallel()
	each(t, andNative(servers), func(t *testing.T, d database) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		db := d.at(t, d.proxy(t, cut{word: "commit", deliver: true, stall: cancel}))
		var seen outcomes
		// Only pgx's commit watches the context.
		err := db.incrementInTx(ctx, retries(), &seen, timeout.New(time.Hour, timeout.WithAbandon()))
		seen.want(t, err, "unknown", "inconclusive")
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%v does not match the context's error", err)
		}
		d.wantCounter(t, 1, 1)
	})
}

func TestTxThatTimesOutBeforeItsCommitRunsAgain(t *testing.T) {
	t.Parallel()
	each(t, andNative(all), func(t *testing.T, d database) {
		slow := map[string]string{
			"postgres": "SELECT pg_sleep(5)",
			"mariadb":  "SELECT SLEEP(5)",
			"":         "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c WHERE x < 1e8) SELECT count(*) FROM c",
		}[d.server]
		// Only the first attempt is in a hurry, so a slow machine changes nothing.
		short := timeout.New(200 * time.Millisecond)
		firstAttempt := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			if retry.Attempt(ctx) == 1 {
				return short.Run(ctx, next)
			}
			return next.Run(ctx)
		})
		var seen outcomes
		_, err := d.tx(t.Context(), nil, func(ctx context.Context, tx session) (sql.Result, error) {
			if retry.Attempt(ctx) == 1 {
				return tx.ExecContext(ctx, slow)
			}
			return d.increment(ctx, tx, 1)
		}, persistently(), &seen, firstAttempt)
		if err != nil || seen[0] != "failure" {
			t.Errorf("got %v after %q", err, seen)
		}
		d.wantCounter(t, 1, 1)
	})
}

// The manual warns of this. MariaDB does not notice that the client has gone.
func TestMySQLStatementGoesOnAfterItsCallerLeaves(t *testing.T) {
	t.Parallel()
	d := setUp(t, mariadb)
	holder, err := d.BeginTx(t.Context(), nil)
	check(t, err)
	defer holder.Rollback() //nolint:errcheck // for a test that fails early
	_, err = d.increment(t.Context(), holder, 1)
	check(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- d.incrementByExec(ctx, retries()) }()
	d.await(t, "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE {}%' AND command = 'Execute'")
	cancel()
	new(outcomes).want(t, <-ended, "unknown", "")

	check(t, holder.Commit())
	d.await(t, "SELECT count(*) FROM {} WHERE n = 2")
}

// await polls until query counts something.
func (d database) await(t *testing.T, query string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for n := 0; n == 0; time.Sleep(time.Millisecond) {
		check(t, d.QueryRowContext(ctx, d.sql(query)).Scan(&n))
	}
}

func TestTxWhoseSessionIsKilledRunsAgain(t *testing.T) {
	t.Parallel()
	each(t, andNative(servers), func(t *testing.T, d database) {
		kill := map[string]string{
			"postgres": "SELECT pg_terminate_backend(pg_backend_pid())",
			"mariadb":  "KILL CONNECTION_ID()",
		}[d.server]
		var seen outcomes
		_, err := d.tx(t.Context(), nil, func(ctx context.Context, tx session) (sql.Result, error) {
			result, err := d.increment(ctx, tx, 1)
			if err == nil && retry.Attempt(ctx) == 1 {
				return tx.ExecContext(ctx, kill)
			}
			return result, err
		}, retries(), &seen)
		seen.want(t, err, "done", "failure success")
		d.wantCounter(t, 1, 1)
	})
}

func TestEnclosingCallThatAbandonsACommitDoesNotRepeatIt(t *testing.T) {
	t.Parallel()
	each(t, andNative(servers), func(t *testing.T, d database) {
		limit, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		abandonFirst := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
			if retry.Attempt(ctx) == 1 {
				next = next.WithAbandon(limit)
			}
			return next.Run(ctx)
		})
		db := d.at(t, d.proxy(t, cut{word: "commit", deliver: true, stall: giveUp}))
		err := resilience.Do(t.Context(), func(ctx context.Context) error { return db.incrementInTx(ctx) },
			retryEverything, retries(), abandonFirst)
		new(outcomes).want(t, err, "unknown", "")
		d.wantCounter(t, 1, 1)
	})
}

func TestTxOnAConnThatIsLostIsAFailure(t *testing.T) {
	t.Parallel()
	each(t, servers, func(t *testing.T, d database) {
		conn, err := d.at(t, d.proxy(t, cut{word: marker})).Conn(t.Context())
		check(t, err)
		defer conn.Close()
		var seen outcomes
		_, err = resiliencesql.Tx(t.Context(), conn, nil, func(ctx context.Context, tx *sql.Tx) (sql.Result, error) {
			return d.increment(ctx, tx, 1)
		}, &seen, retries())
		seen.want(t, err, "failed", "failure")
	})
}
