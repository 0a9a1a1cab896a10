package database_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
)

// hairTrigger is a breaker that one failure opens, and that fails the test if it does.
func hairTrigger(t *testing.T) resilience.Policy {
	return circuit.New(circuit.WithFailureThreshold(1), circuit.WithOnStateChange(func(_, to circuit.State) {
		t.Errorf("the breaker is %v", to)
	}))
}

func TestSerializableIncrementsAddUp(t *testing.T) {
	t.Parallel()
	workers, increments := 4, 3
	if *thorough {
		workers, increments = 8, 25
	}
	each(t, andNative(all), func(t *testing.T, d database) {
		d = d.sized(t, workers)
		policies := []resilience.Policy{persistently(), hairTrigger(t)}
		serializable := &sql.TxOptions{Isolation: sql.LevelSerializable}
		var attempts atomic.Int32
		// All read before any first writes, so there is certain to be a conflict.
		var haveRead, wg sync.WaitGroup
		haveRead.Add(workers)
		for range workers {
			meet := sync.OnceFunc(func() { haveRead.Done(); haveRead.Wait() })
			wg.Go(func() {
				defer meet()
				for range increments {
					_, err := d.tx(t.Context(), serializable, func(ctx context.Context, tx session) (sql.Result, error) {
						attempts.Add(1)
						n, err := d.counter(ctx, tx, 1)
						if err != nil {
							return nil, err
						}
						meet()
						return tx.ExecContext(ctx, d.sql("UPDATE {} SET n = ? WHERE id = 1"), n+1)
					}, policies...)
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		d.wantCounter(t, 1, workers*increments)
		if int(attempts.Load()) <= workers*increments {
			t.Error("no transaction was run again")
		}
		t.Logf("%d attempts", attempts.Load())
	})
}

func TestDeadlockResolves(t *testing.T) {
	t.Parallel()
	each(t, andNative(servers), func(t *testing.T, d database) {
		policies := []resilience.Policy{persistently(), hairTrigger(t)}
		var attempts atomic.Int32
		var haveLocked, wg sync.WaitGroup
		haveLocked.Add(2)
		for _, order := range [][2]int{{1, 2}, {2, 1}} {
			meet := sync.OnceFunc(func() { haveLocked.Done(); haveLocked.Wait() })
			wg.Go(func() {
				defer meet()
				_, err := d.tx(t.Context(), nil, func(ctx context.Context, tx session) (sql.Result, error) {
					attempts.Add(1)
					if _, err := d.increment(ctx, tx, order[0]); err != nil {
						return nil, err
					}
					meet()
					return d.increment(ctx, tx, order[1])
				}, policies...)
				if err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		d.wantCounter(t, 1, 2)
		d.wantCounter(t, 2, 2)
		if attempts.Load() < 3 {
			t.Error("there was no deadlock")
		}
	})
}

func TestWriteThatCannotGetItsLockIsRepeated(t *testing.T) {
	t.Parallel()
	each(t, all, func(t *testing.T, d database) {
		impatient := d
		impatient.dsn += map[string]string{"postgres": "&lock_timeout=20", "mariadb": "?innodb_lock_wait_timeout=0"}[d.server]
		impatient = impatient.at(t, d.addr)
		holder, err := d.BeginTx(t.Context(), nil)
		check(t, err)
		_, err = d.increment(t.Context(), holder, 1)
		check(t, err)

		var seen outcomes
		_, err = resiliencesql.Write(t.Context(), func(ctx context.Context) (sql.Result, error) {
			if retry.Attempt(ctx) == 2 {
				check(t, holder.Commit())
			}
			return d.increment(ctx, impatient, 1)
		}, retries(), &seen)
		seen.want(t, err, "done", "success success")
		d.wantCounter(t, 1, 2)
	})
}

func TestSQLiteBusyAtCommitRunsAgain(t *testing.T) {
	t.Parallel()
	each(t, embedded, func(t *testing.T, d database) {
		reader, err := d.BeginTx(t.Context(), nil)
		check(t, err)
		_, err = d.counter(t.Context(), reader, 1)
		check(t, err)

		var seen outcomes
		_, err = resiliencesql.Tx(t.Context(), d, nil, func(ctx context.Context, tx *sql.Tx) (sql.Result, error) {
			if retry.Attempt(ctx) == 2 {
				check(t, reader.Rollback())
			}
			result, err := d.increment(ctx, tx, 1)
			check(t, err)
			return result, nil
		}, retries(), &seen)
		seen.want(t, err, "done", "success success")
		d.wantCounter(t, 1, 1)
	})
}

func TestPlanThatAMigrationMadeStaleIsRetried(t *testing.T) {
	t.Parallel()
	d := setUp(t, pgxEngine) // which caches prepared statements
	d.SetMaxOpenConns(1)
	var seen outcomes
	read := func() error {
		seen = nil
		_, err := resiliencesql.Read(t.Context(), func(ctx context.Context) (int, error) { return d.counter(ctx, d, 1) }, retries(), &seen)
		return err
	}
	check(t, read())
	d.must(t, "ALTER TABLE {} ALTER n TYPE BIGINT")
	seen.want(t, read(), "done", "success success")

	returning := func() error {
		seen = nil
		_, err := resiliencesql.Exec(t.Context(), d.DB, inOrder(retries(), &seen), d.sql(incrementFirst+" RETURNING *"), marker)
		return err
	}
	check(t, returning())
	d.must(t, "ALTER TABLE {} ADD extra INT")
	seen.want(t, returning(), "done", "success success")
	d.wantCounter(t, 1, 2)
}

// deadlock runs two transactions that lock the rows in opposite orders, and joins their
// errors. The survivor's caller leaves, so that policies learn only from the victim.
func (d database) deadlock(t *testing.T, policies ...resilience.Policy) error {
	var haveLocked, wg sync.WaitGroup
	haveLocked.Add(2)
	var errs [2]error
	for i := range errs {
		meet := sync.OnceFunc(func() { haveLocked.Done(); haveLocked.Wait() })
		wg.Go(func() {
			defer meet()
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			_, errs[i] = d.tx(ctx, nil, func(ctx context.Context, tx session) (sql.Result, error) {
				if _, err := d.increment(ctx, tx, 1+i); err != nil {
					return nil, err
				}
				meet()
				result, err := d.increment(ctx, tx, 2-i)
				if err == nil {
					leave()
				}
				return result, err
			}, policies...)
		})
	}
	wg.Wait()
	return errors.Join(errs[:]...)
}

func TestDeadlocksInARowOpenNoBreakerAndStillFallBack(t *testing.T) {
	t.Parallel()
	each(t, andNative(servers), func(t *testing.T, d database) {
		breakers := inOrder(hairTrigger(t), circuit.New(circuit.WithAdaptive()), retry.New(retry.WithMaxAttempts(1)))
		for i := range 15 {
			err := d.deadlock(t, breakers)
			if !strings.Contains(strings.ToLower(fmt.Sprint(err)), "deadlock") || errors.Is(err, circuit.ErrOpen) || errors.Is(err, resilience.ErrThrottled) {
				t.Fatalf("round %d: %v", i+1, err)
			}
		}

		var fellBack atomic.Int32
		_ = d.deadlock(t, fallback.New(func(context.Context, error) (sql.Result, error) {
			fellBack.Add(1)
			return driver.ResultNoRows, nil
		}), breakers)
		if n := fellBack.Load(); n != 1 {
			t.Errorf("%d calls fell back, want the victim", n)
		}
	})
}
