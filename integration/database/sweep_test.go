package database_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/timeout"
)

// A writer adds one to the first counter of d, whose pool connects to addr.
type writer func(ctx context.Context, d database, addr string, p resilience.Policy) error

func byExec(ctx context.Context, d database, _ string, p resilience.Policy) error {
	return d.incrementByExec(ctx, p)
}

func byTx(ctx context.Context, d database, _ string, p resilience.Policy) error {
	return d.incrementInTx(ctx, p)
}

func byNativePgx(ctx context.Context, d database, addr string, p resilience.Policy) error {
	pool, err := pgxpool.New(ctx, fmt.Sprintf(d.dsn, addr))
	if err != nil {
		return err
	}
	defer pool.Close()
	_, err = resiliencesql.Write(ctx, func(ctx context.Context) (pgconn.CommandTag, error) {
		return pool.Exec(ctx, d.sql(incrementFirst), marker)
	}, p)
	return err
}

// claims counts how calls ended, beside how often they were really applied.
type claims map[string]int

// add fails the test if err says something false about d's first counter, which
// it then resets.
func (c claims) add(t *testing.T, d database, err error) {
	t.Helper()
	applied, readErr := d.counter(t.Context(), d, 1)
	check(t, readErr)
	claim := fmt.Sprint(fate(err), " ", applied)
	switch c[claim]++; claim {
	case "done 1", "failed 0", "unknown 0", "unknown 1":
	default:
		t.Errorf("%s, but applied %d times; the error is %v", fate(err), applied, err)
	}
	d.must(t, "UPDATE {} SET n = 0")
}

// want guards against a sweep that passes by never reaching the write.
func (c claims) want(t *testing.T, seen ...string) {
	t.Helper()
	t.Log(c)
	for _, claim := range seen {
		if c[claim] == 0 {
			t.Errorf("no call ended as %q: %v", claim, c)
		}
	}
}

// Each message of an exchange is lost in turn, from the login to the commit.
func TestErrorTellsWhatTheServerDidWhereverTheConnectionIsCut(t *testing.T) {
	t.Parallel()
	cuts := []cut{{}, {gone: true}}
	if *thorough {
		cuts = append(cuts, cut{half: true, reset: true})
	}
	for name, tt := range map[string]struct {
		write   writer
		engines []engine
	}{
		"Exec":  {byExec, servers},
		"Tx":    {byTx, andNative(servers)},
		"Write": {byNativePgx, []engine{pgxEngine}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			each(t, tt.engines, func(t *testing.T, d database) {
				seen := claims{}
				for _, c := range cuts {
					for more := true; more; {
						c.step++
						more = false
						t.Run(fmt.Sprintf("step %d, gone %t, reset %t", c.step, c.gone, c.reset), func(t *testing.T) {
							more = cutAndCompare(t, d, c, tt.write, seen)
						})
					}
				}
				seen.want(t, "done 1", "failed 0", "unknown 0", "unknown 1")
			})
		})
	}
}

// cutAndCompare reports whether the exchange was long enough to be cut.
func cutAndCompare(t *testing.T, d database, c cut, write writer, seen claims) bool {
	p := newProxy(t, d.addr, c)
	var attempts outcomes
	err := write(t.Context(), d.at(t, p.addr()), p.addr(), inOrder(retries(), &attempts))
	if !p.made.Load() {
		check(t, err)
		seen.add(t, d, err)
		return false
	}
	<-p.settled
	seen.add(t, d, err)
	if err != nil && attempts[0] != "failure" {
		t.Errorf("%v was judged %q", err, attempts)
	}
	if fate(err) == "failed" && !c.gone {
		t.Errorf("%v was not applied, and yet not retried", err)
	}
	return true
}

// fuse is a context that is cancelled the moment that it has been consulted a
// number of times.
type fuse struct {
	context.Context
	cancel context.CancelFunc
	left   atomic.Int32
}

func (f *fuse) burn() {
	if f.left.Add(-1) == 0 {
		f.cancel()
	}
}

func (f *fuse) Done() <-chan struct{} { f.burn(); return f.Context.Done() }
func (f *fuse) Err() error            { f.burn(); return f.Context.Err() }

// SQLite has no connection to cut. What can interrupt it is the context.
func TestErrorTellsWhatSQLiteDidWhereverTheContextEnds(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]writer{"Exec": byExec, "Tx": byTx} {
		t.Run(name, func(t *testing.T) {
			each(t, embedded, func(t *testing.T, d database) {
				d.SetMaxOpenConns(1) // so that the next statement waits for a rollback
				seen := claims{}
				for step, more := int32(1), true; more; step++ {
					ctx := new(fuse)
					ctx.Context, ctx.cancel = context.WithCancel(t.Context())
					ctx.left.Store(step)
					seen.add(t, d, write(ctx, d, "", retries()))
					more = ctx.left.Load() <= 0
					ctx.cancel()
				}
				seen.want(t, "done 1", "failed 0")
			})
		})
	}
}

func TestExecThatTimesOutWaitingForThePoolIsNotUnknown(t *testing.T) {
	t.Parallel()
	each(t, all, func(t *testing.T, d database) {
		d.SetMaxOpenConns(1)
		held, err := d.Conn(t.Context())
		check(t, err)
		err = d.incrementByExec(t.Context(), timeout.New(10*time.Millisecond))
		new(outcomes).want(t, err, "failed", "")
		check(t, held.Close())
		d.wantCounter(t, 1, 0)
	})
}

func TestTxThatTimesOutWaitingForThePoolRunsAgain(t *testing.T) {
	t.Parallel()
	each(t, andNative(all), func(t *testing.T, d database) {
		d = d.sized(t, 1)
		var seen outcomes
		_, err := d.tx(t.Context(), nil, func(ctx context.Context, tx session) (sql.Result, error) {
			err := d.incrementInTx(ctx, retries(), &seen, timeout.New(10*time.Millisecond))
			seen.want(t, err, "failed", "failure failure failure")
			if !errors.Is(err, timeout.ErrExceeded) {
				t.Errorf("got %v", err)
			}
			return d.increment(ctx, tx, 2)
		})
		check(t, err)
		d.wantCounter(t, 1, 0)
		d.wantCounter(t, 2, 1)
	})
}
