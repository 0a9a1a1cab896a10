package resiliencesql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// A session is a *sql.Tx or a *nativeTx.
type session interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func update[X session](ctx context.Context, tx X) (int, error) {
	_, err := tx.ExecContext(ctx, "UPDATE")
	return 7, err
}

// first runs fn in the first attempt, and update in any later one.
func first[X session](fn func(context.Context, X) error) func(context.Context, X) (int, error) {
	return func(ctx context.Context, tx X) (int, error) {
		if retry.Attempt(ctx) == 1 {
			return 7, fn(ctx, tx)
		}
		return update(ctx, tx)
	}
}

type txFunc = func(context.Context, session) (int, error)

func returns(err error) txFunc { return first(func(context.Context, session) error { return err }) }

// late outlasts the attempt's timeout, and then does then.
func late(then txFunc) txFunc {
	return first(func(ctx context.Context, tx session) error {
		time.Sleep(2 * time.Second)
		_, err := then(ctx, tx)
		return err
	})
}

// commitsThen is a function that commits by itself, which it should not, and returns err.
func commitsThen(err error) txFunc {
	return first(func(ctx context.Context, tx session) error {
		if native, ok := tx.(*nativeTx); ok {
			return errors.Join(native.Commit(ctx), err)
		}
		return errors.Join(tx.(*sql.Tx).Commit(), err)
	})
}

// A runner is Tx or Transact on a fake database.
type runner struct {
	run     func(context.Context, txFunc, ...resilience.Policy) (int, error)
	steps   *fake
	errDone error // of a transaction that has already ended
}

// bothWays runs test in virtual time, with Tx and with Transact.
func bothWays(t *testing.T, f faults, test func(*testing.T, runner)) {
	t.Run("Tx", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			db, steps := open(t, f)
			test(t, runner{func(ctx context.Context, fn txFunc, policies ...resilience.Policy) (int, error) {
				return resiliencesql.Tx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) (int, error) { return fn(ctx, tx) }, policies...)
			}, steps, sql.ErrTxDone})
			if n := db.Stats().InUse; n != 0 {
				t.Errorf("%d connections are still in use", n)
			}
		})
	})
	t.Run("Transact", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			_, pool := open(t, f)
			test(t, runner{func(ctx context.Context, fn txFunc, policies ...resilience.Policy) (int, error) {
				return resiliencesql.Transact(ctx, pool.Begin, func(ctx context.Context, tx *nativeTx) (int, error) { return fn(ctx, tx) }, policies...)
			}, pool, errTxClosed})
		})
	})
}

func TestTx(t *testing.T) {
	const (
		once  = "begin exec commit"
		again = " " + once
	)
	exhausted := resilience.Do(t.Context(), func(context.Context) error { return errRefused }, retries())
	internal := pg("XX000")
	strange := errors.New("unexpected command tag")
	rolledBack := errors.New("commit unexpectedly resulted in rollback")
	capitalised := errors.New("pq: Could not complete operation in a failed transaction")
	update := update[session]
	withoutContext := func(_ context.Context, tx session) (int, error) {
		if _, ok := tx.(*nativeTx); ok {
			return 0, errors.New("conn closed") // it ends only when it is told to, but a timeout may have cut it off
		}
		return update(context.Background(), tx)
	}

	for name, tt := range map[string]struct {
		faults                faults
		fn                    txFunc
		cause                 error
		fate, steps, outcomes string
	}{
		"commits": {nil, update, nil, "done", once, "success"},

		"begin is refused":      {faults{"begin": errRefused}, update, nil, "done", "begin" + again, "failure success"},
		"begin is cut":          {faults{"begin": errReset}, update, nil, "done", "begin" + again, "failure success"},
		"begin times out":       {faults{"begin": errHang}, update, nil, "done", "begin" + again, "failure success"},
		"a proxy turns it away": {faults{"begin": internal}, update, nil, "done", "begin" + again, "failure success"},
		"begin is invalid":      {faults{"begin": errOwn}, update, errOwn, "untouched", "begin", "ignored"},

		"deadlock":                {faults{"exec": errDeadlock}, update, nil, "done", "begin exec rollback" + again, "success success"},
		"constraint":              {faults{"exec": errConstraint}, update, errConstraint, "untouched", "begin exec rollback", "ignored"},
		"connection lost":         {faults{"exec": errReset, "rollback": driver.ErrBadConn}, update, nil, "done", "begin exec rollback" + again, "failure success"},
		"server's timeout":        {faults{"exec": pg("57014")}, update, nil, "done", "begin exec rollback" + again, "failure success"},
		"read-only node":          {faults{"exec": pg("25006")}, update, nil, "done", "begin exec rollback" + again, "failure success"},
		"node out of its cluster": {faults{"exec": &MySQLError{Number: 1047}}, update, nil, "done", "begin exec rollback" + again, "failure success"},
		"internal error":          {faults{"exec": internal}, update, internal, "untouched", "begin exec rollback", "ignored"},
		"no rows":                 {nil, returns(sql.ErrNoRows), sql.ErrNoRows, "untouched", "begin rollback", "success"},
		"own error":               {nil, returns(errOwn), errOwn, "untouched", "begin rollback", "ignored"},
		"own, and then lost":      {faults{"rollback": errReset}, returns(errOwn), errOwn, "untouched", "begin rollback", "ignored"},
		"own refusal":             {nil, returns(errRefused), errRefused, "untouched", "begin rollback", "ignored"},
		"own EOF":                 {nil, returns(io.EOF), io.EOF, "untouched", "begin rollback", "ignored"},
		"own deadline":            {nil, returns(context.DeadlineExceeded), context.DeadlineExceeded, "untouched", "begin rollback", "ignored"},
		"own retries":             {nil, returns(exhausted), exhausted, "untouched", "begin rollback", "ignored"},
		"marked to retry":         {nil, returns(resilience.RetryAfter(errOwn, 0)), nil, "done", "begin rollback" + again, "ignored success"},
		"marked a failure":        {nil, returns(resilience.Mark(exhausted, resilience.Verdict{Retry: true})), nil, "done", "begin rollback" + again, "failure success"},

		"timeout in a statement": {faults{"exec": errHang}, update, nil, "done", "begin exec rollback" + again, "failure success"},
		"timeout as ErrTxDone":   {nil, late(withoutContext), nil, "done", "begin rollback" + again, "failure success"},
		"timeout before commit":  {nil, late(returns(nil)), nil, "done", "begin rollback" + again, "failure success"},
		"timeout in the commit":  {faults{"commit": errHang}, update, timeout.ErrExceeded, "unknown", once, "failure"},

		"commit conflicts":        {faults{"commit": pg("40001")}, update, nil, "done", once + again, "success success"},
		"commit was not sent":     {faults{"commit": &pgconnError{true, errReset}}, update, nil, "done", once + again, "failure success"},
		"deferred constraint":     {faults{"commit": errConstraint}, update, errConstraint, "untouched", once, "ignored"},
		"commit rolled back":      {faults{"commit": rolledBack}, update, rolledBack, "untouched", once, "ignored"},
		"lib/pq 1.10 rolled back": {faults{"commit": capitalised}, update, capitalised, "untouched", once, "ignored"},
		"demoted at the commit":   {faults{"commit": &MySQLError{Number: 1290}}, update, nil, "done", once + again, "failure success"},
		"commit's internal error": {faults{"commit": internal}, update, internal, "unknown", once, "ignored"},
		"commit is cut":           {faults{"commit": errReset}, update, errReset, "unknown", once, "failure"},
		"commit's bad conn":       {faults{"commit": driver.ErrBadConn}, update, driver.ErrBadConn, "unknown", once, "failure"},
		"commit ends oddly":       {faults{"commit": strange}, update, strange, "unknown", once, "failure"},
		"fn commits":              {nil, commitsThen(nil), sql.ErrTxDone, "unknown", "begin commit", "ignored"},
		"fn commits and fails":    {nil, commitsThen(errRefused), errRefused, "unknown", "begin commit", "failure"},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, tt.faults, func(t *testing.T, r runner) {
				var seen outcomes
				v, err := r.run(t.Context(), tt.fn, retries(), &seen, timeout.New(time.Second))

				cause := tt.cause
				if cause == sql.ErrTxDone {
					cause = r.errDone
				}
				want := []string{tt.fate, tt.steps, tt.outcomes}
				if diff := cmp.Diff(want, []string{fate(err, cause), r.steps.String(), seen.String()}); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
				if (err == nil) != (v == 7) {
					t.Errorf("got %d with the error %v", v, err)
				}
			})
		})
	}
}

func TestTxPassesItsOptions(t *testing.T) {
	db, steps := open(t, nil)
	_, err := resiliencesql.Tx(t.Context(), db, &sql.TxOptions{ReadOnly: true}, update)
	if err != nil || steps.String() != "begin-read-only exec commit" {
		t.Errorf("got %v after %q", err, steps)
	}
}

func TestWriteInATxThatAskedToBeReadOnlyIsABadRequest(t *testing.T) {
	cause := pg("25006")
	db, d := open(t, faults{"exec": cause})
	var seen outcomes
	_, err := resiliencesql.Tx(t.Context(), db, &sql.TxOptions{ReadOnly: true}, update, retries(), &seen)
	if err != cause || seen.String() != "ignored" || db.Stats().Idle != 1 {
		t.Errorf("got %v after %q, with outcomes %q", err, d, seen)
	}
}

func TestTxThatFnCommittedMatchesNoRejection(t *testing.T) {
	bothWays(t, nil, func(t *testing.T, r runner) {
		_, err := r.run(t.Context(), commitsThen(resilience.ErrShed))
		if !errors.Is(err, resiliencesql.ErrOutcomeUnknown) || errors.Is(err, resilience.ErrShed) {
			t.Errorf("got %v", err)
		}
	})
}

func TestTxRollsBackWhenFnDoesNotReturn(t *testing.T) {
	for name, tt := range map[string]struct {
		leave    func()
		panicked bool
	}{
		"panic":  {func() { panic(errOwn) }, true},
		"Goexit": {runtime.Goexit, false},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, nil, func(t *testing.T, r runner) {
				panicked := make(chan bool)
				go func() {
					defer func() { panicked <- recover() == errOwn }()
					_, err := r.run(t.Context(), first(func(context.Context, session) error {
						tt.leave()
						return nil
					}), retries())
					t.Errorf("it returned %v", err)
				}()
				if got := <-panicked; got != tt.panicked || r.steps.String() != "begin rollback" {
					t.Errorf("panicked is %t after %q", got, r.steps)
				}
			})
		})
	}
}

func TestTxWhoseCallerCancels(t *testing.T) {
	for name, cause := range map[string]error{"before the commit": nil, "as ErrTxDone": sql.ErrTxDone} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, nil, func(t *testing.T, r runner) {
				ctx, cancel := context.WithCancel(t.Context())
				var seen outcomes
				_, err := r.run(ctx, first(func(context.Context, session) error {
					cancel()
					synctest.Wait()
					return cause
				}), &seen)
				if !errors.Is(err, context.Canceled) || errors.Is(err, resiliencesql.ErrOutcomeUnknown) ||
					r.steps.String() != "begin rollback" || seen.String() != "inconclusive" {
					t.Errorf("got %v after %q, with outcomes %q", err, r.steps, seen)
				}
			})
		})
	}
}

// endsOnErr ends just after it has said that it has not, once it is armed.
type endsOnErr struct {
	context.Context
	armed chan context.CancelFunc
}

func (c endsOnErr) Err() error {
	err := c.Context.Err()
	select {
	case cancel := <-c.armed:
		cancel()
		synctest.Wait()
	default:
	}
	return err
}

func TestTxWhoseContextEndsOnTheWayToTheCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, steps := open(t, nil)
		parent, cancel := context.WithCancel(t.Context())
		ctx := endsOnErr{parent, make(chan context.CancelFunc, 1)}
		_, err := resiliencesql.Tx(ctx, db, nil, first(func(context.Context, *sql.Tx) error {
			ctx.armed <- cancel
			return nil
		}))
		if !errors.Is(err, context.Canceled) || errors.Is(err, resiliencesql.ErrOutcomeUnknown) || steps.String() != "begin rollback" {
			t.Errorf("got %v after %q", err, steps)
		}
	})
}

func TestLostCommitIsNotRepeatedWhateverAsks(t *testing.T) {
	bothWays(t, faults{"commit": errReset}, func(t *testing.T, r runner) {
		_, err := resilience.Execute(t.Context(), func(ctx context.Context) (int, error) {
			return r.run(ctx, update, retriesEverything())
		}, retriesEverything())
		if fate(err, errReset) != "unknown" || r.steps.String() != "begin exec commit" {
			t.Errorf("got %v after %q", err, r.steps)
		}
	})
}

func TestAbandonedTxIsUnknownAndCannotCommitLater(t *testing.T) {
	bothWays(t, faults{"exec": errDeadlock}, func(t *testing.T, r runner) {
		var seen outcomes
		_, err := r.run(t.Context(), func(ctx context.Context, tx session) (int, error) {
			v, err := update(ctx, tx)
			if err == nil {
				time.Sleep(time.Minute)
			}
			return v, err
		}, retries(), &seen, timeout.New(time.Second, timeout.WithAbandon()))
		time.Sleep(time.Hour)

		want := []string{"unknown", "begin exec rollback begin exec rollback", "success failure"}
		if diff := cmp.Diff(want, []string{fate(err, timeout.ErrExceeded), r.steps.String(), seen.String()}); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestTransactWaitsASecondForARollback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, pool := open(t, faults{"exec": errHang, "rollback": errHang})
		start := time.Now()
		_, err := resiliencesql.Transact(t.Context(), pool.Begin, update, timeout.New(time.Minute))
		testkit.Matches(t, err, timeout.ErrExceeded)
		testkit.Equal(t, "time", time.Since(start), time.Minute+time.Second)
	})
}

func TestTransactThatFnCommittedIsNotRepeatedAfterATimeout(t *testing.T) {
	for _, own := range []error{nil, errOwn} {
		synctest.Test(t, func(t *testing.T) {
			_, pool := open(t, nil)
			_, err := resiliencesql.Transact(t.Context(), pool.Begin, func(ctx context.Context, tx *nativeTx) (int, error) {
				defer time.Sleep(time.Minute)
				return 7, errors.Join(tx.Commit(ctx), own)
			}, retries(), timeout.New(time.Second))
			testkit.Matches(t, err, resiliencesql.ErrOutcomeUnknown)
			testkit.Equal(t, "steps", pool.String(), "begin commit")
		})
	}
}
