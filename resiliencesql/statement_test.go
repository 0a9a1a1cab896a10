package resiliencesql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

// failing returns a function that fails once with err, and its count of calls.
func failing(err error) (func(context.Context) (int, error), *int) {
	calls := new(int)
	return func(context.Context) (int, error) {
		if *calls++; *calls == 1 {
			return 0, err
		}
		return 7, nil
	}, calls
}

// fate sums up how a call that met cause ended.
func fate(err, cause error) string {
	switch {
	case err == nil:
		return "done"
	case errors.Is(err, resiliencesql.ErrOutcomeUnknown) && errors.Is(err, cause):
		return "unknown"
	case err == cause:
		return "untouched"
	}
	return "unexpected: " + err.Error()
}

func TestReadAndWrite(t *testing.T) {
	for name, tt := range map[string]struct {
		err                  error
		outcome, read, write string
	}{
		"no rows":            {sql.ErrNoRows, "success", "untouched", "untouched"},
		"constraint":         {errConstraint, "ignored", "untouched", "untouched"},
		"own error":          {errOwn, "ignored", "untouched", "untouched"},
		"deadlock":           {errDeadlock, "success", "done", "done"},
		"refused":            {errRefused, "failure", "done", "done"},
		"reset":              {errReset, "failure", "done", "unknown"},
		"bad connection":     {driver.ErrBadConn, "failure", "done", "unknown"},
		"disk full":          {pg("53100"), "failure", "untouched", "unknown"},
		"read-only node":     {pg("25006"), "failure", "done", "done"},
		"internal error":     {pg("XX000"), "ignored", "untouched", "unknown"},
		"wrong destinations": {errors.New("sql: expected 1 destination arguments in Scan, not 2"), "ignored", "untouched", "unknown"},
		"too many rows":      {errors.New("too many rows in result set"), "ignored", "untouched", "unknown"},
		"bad argument":       {errors.New("sql: expected 1 arguments, got 2"), "inconclusive", "untouched", "untouched"},
		"other cancelled":    {context.Canceled, "inconclusive", "untouched", "unknown"},
		"marked permanent":   {resilience.Permanent(errRefused), "failure", "untouched", "untouched"},
		"marked to retry":    {resilience.RetryAfter(errReset, 0), "failure", "done", "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			var read, write outcomes
			fn, _ := failing(tt.err)
			_, readErr := resiliencesql.Read(t.Context(), fn, retries(), &read)
			fn, _ = failing(tt.err)
			_, writeErr := resiliencesql.Write(t.Context(), fn, retries(), &write)

			want := []string{tt.outcome, tt.outcome, tt.read, tt.write}
			got := []string{read[0], write[0], fate(readErr, tt.err), fate(writeErr, tt.err)}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestReadHonoursNotIdempotent(t *testing.T) {
	fn, calls := failing(errReset)
	_, err := resiliencesql.Read(t.Context(), fn, retries(), resilience.NotIdempotent())
	if err != errReset || *calls != 1 {
		t.Errorf("got %v after %d calls", err, *calls)
	}
}

func TestWriteWhoseConnectionDropsIsNotSentAgain(t *testing.T) {
	fn, calls := failing(errReset)
	_, err := resilience.Execute(t.Context(), func(ctx context.Context) (int, error) {
		v, err := resiliencesql.Write(ctx, func(ctx context.Context) (int, error) {
			return resiliencesql.Write(ctx, fn, retriesEverything())
		}, retriesEverything())
		return v, resilience.RetryAfter(err, 0)
	}, retriesEverything())

	if fate(err, errReset) != "unknown" || *calls != 1 {
		t.Errorf("got %v after %d calls", err, *calls)
	}
	if want := "resiliencesql: outcome unknown: " + errReset.Error(); err.Error() != want {
		t.Errorf("got %q, want %q", err, want)
	}
	var typed interface{ ErrorType() string }
	if !errors.As(err, &typed) || typed.ErrorType() != "resiliencesql.outcome_unknown" || os.IsTimeout(err) {
		t.Errorf("%#v has the wrong type, or is a timeout", err)
	}
}

func TestWriteThatTimesOutIsUnknown(t *testing.T) {
	for name, tt := range map[string]struct {
		option timeout.Option
		err    error // what the driver says, a second late
	}{
		"context's error":     {nil, context.DeadlineExceeded},
		"statement cancelled": {nil, pg("57014")},
		"strange error":       {nil, errors.New("aborted")},
		"abandoned":           {timeout.WithAbandon(), nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var seen outcomes
				_, err := resiliencesql.Write(t.Context(), func(context.Context) (int, error) {
					time.Sleep(2 * time.Second)
					return 0, tt.err
				}, retriesEverything(), &seen, timeout.New(time.Second, tt.option))
				time.Sleep(time.Minute)

				if fate(err, timeout.ErrExceeded) != "unknown" || seen.String() != "failure" {
					t.Errorf("got %v, with outcomes %q", err, seen)
				}
			})
		})
	}
}

func TestWriteCutOffByItsCallerMatchesTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		cause := pg("57014")
		_, err := resiliencesql.Write(ctx, func(ctx context.Context) (int, error) {
			<-ctx.Done()
			return 0, cause
		})
		if fate(err, cause) != "unknown" || !errors.Is(err, context.DeadlineExceeded) || !os.IsTimeout(err) {
			t.Errorf("got %v", err)
		}
		if want := "resiliencesql: outcome unknown: context deadline exceeded: SQLSTATE 57014"; err.Error() != want {
			t.Errorf("got %q, want %q", err, want)
		}
	})
}

func TestWriteThatNeverRanIsNotUnknown(t *testing.T) {
	dead, cancel := context.WithCancel(t.Context())
	cancel()
	forced := circuit.New()
	forced.ForceOpen()
	for name, tt := range map[string]struct {
		ctx     context.Context
		breaker *circuit.Breaker
		want    error
		calls   int
	}{
		"dead context":           {dead, circuit.New(), context.Canceled, 0},
		"rejected":               {t.Context(), forced, circuit.ErrOpen, 0},
		"refused, then rejected": {t.Context(), circuit.New(circuit.WithFailureThreshold(1)), errRefused, 1},
	} {
		t.Run(name, func(t *testing.T) {
			fn, calls := failing(errRefused)
			_, err := resiliencesql.Write(tt.ctx, fn, retries(), tt.breaker)
			if !errors.Is(err, tt.want) || errors.Is(err, resiliencesql.ErrOutcomeUnknown) || *calls != tt.calls {
				t.Errorf("got %v after %d calls", err, *calls)
			}
		})
	}
}

// An errgroup cancels with a sibling's error as the cause.
func TestWriteDoesNotTakeASiblingsErrorForItsOwn(t *testing.T) {
	breaker := circuit.New()
	breaker.ForceOpen()
	open := resilience.Do(t.Context(), testkit.Hang, breaker)
	for _, sibling := range []error{open, fmt.Errorf("%w: %w", errOwn, bulkhead.ErrFull), errRefused, errConstraint} {
		ctx, cancel := context.WithCancelCause(t.Context())
		_, err := resiliencesql.Write(ctx, func(ctx context.Context) (int, error) {
			cancel(sibling)
			return 0, context.Cause(ctx)
		})
		testkit.Matches(t, err, resiliencesql.ErrOutcomeUnknown)
		testkit.Matches(t, err, context.Canceled)
		testkit.Equal(t, "matches the rest of the cause", errors.Is(err, errOwn), errors.Is(sibling, errOwn))
		if _, typed := errors.AsType[*circuit.OpenError](err); typed || errors.Is(err, circuit.ErrOpen) || errors.Is(err, resilience.ErrShed) {
			t.Errorf("%v matches a rejection", err)
		}
	}
}

func TestNilArgumentsAreRejected(t *testing.T) {
	db, pool := open(t, nil)
	_, transact := resiliencesql.Transact[*nativeTx, int](t.Context(), pool.Begin, nil)
	_, noBegin := resiliencesql.Transact(t.Context(), nil, update[*nativeTx])
	_, read := resiliencesql.Read[int](t.Context(), nil)
	_, write := resiliencesql.Write[int](t.Context(), nil, retry.New())
	_, tx := resiliencesql.Tx[int](t.Context(), db, nil, nil)
	_, noDB := resiliencesql.Tx(t.Context(), (*sql.DB)(nil), nil, update)
	doTx := resiliencesql.DoTx(t.Context(), db, nil, nil)
	_, execNoDB := resiliencesql.Exec(t.Context(), nil, retry.New(), "UPDATE")
	_, noPolicy := resiliencesql.Exec(t.Context(), db, nil, "UPDATE")
	const noFunc = "resilience: the function is nil"
	const nilDB = "resiliencesql: the database is nil"
	want := []string{noFunc, noFunc, noFunc, noFunc, nilDB, nilDB, "resilience: a policy is nil",
		noFunc, "resiliencesql: the function that begins a transaction is nil"}
	got := []string{read.Error(), write.Error(), tx.Error(), doTx.Error(), noDB.Error(), execNoDB.Error(), noPolicy.Error(),
		transact.Error(), noBegin.Error()}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
