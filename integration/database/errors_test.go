package database_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/resilience/resilience/resiliencesql"
)

func TestOrdinaryErrorsComeBackUntouched(t *testing.T) {
	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()

	each(t, all, func(t *testing.T, d database) {
		exec := func(query string) func(context.Context, session) error {
			return func(ctx context.Context, s session) error {
				_, err := s.ExecContext(ctx, d.sql(query))
				return err
			}
		}
		for name, tt := range map[string]struct {
			fn      func(context.Context, session) error
			outcome string
			onlyTx  bool
		}{
			"no rows":    {func(ctx context.Context, s session) error { _, err := d.counter(ctx, s, 3); return err }, "success", false},
			"constraint": {exec("INSERT INTO {} (id, n) VALUES (1, 0)"), "ignored", false},
			"syntax":     {exec("UPDTAE {}"), "ignored", false},
			"own":        {func(context.Context, session) error { return errors.New("insufficient funds") }, "ignored", false},
			"own HTTP call": {func(context.Context, session) error {
				_, err := hangsUp.Client().Get(hangsUp.URL) //nolint:bodyclose // there is no response
				return err
			}, "ignored", true},
		} {
			t.Run(name, func(t *testing.T) {
				var cause error
				var seen outcomes
				verify := func(_ int, err error) {
					t.Helper()
					seen.want(t, err, "failed", tt.outcome)
					if seen = nil; err != cause {
						t.Errorf("got %#v, want %#v", err, cause)
					}
				}
				verify(resiliencesql.Tx(t.Context(), d, nil, func(ctx context.Context, tx *sql.Tx) (int, error) {
					_, err := d.increment(ctx, tx, 1)
					check(t, err)
					cause = tt.fn(ctx, tx)
					return 0, cause
				}, retries(), &seen))
				d.wantCounter(t, 1, 0)
				if !tt.onlyTx {
					fn := func(ctx context.Context) (int, error) { cause = tt.fn(ctx, d); return 0, cause }
					verify(resiliencesql.Read(t.Context(), fn, retries(), &seen))
					verify(resiliencesql.Write(t.Context(), fn, retries(), &seen))
				}
			})
		}
	})
}

func TestCommitThatIsRefusedIsNotUnknown(t *testing.T) {
	for name, query := range map[string]string{
		"deferred constraint": "UPDATE {} SET note = 'same'",
		"swallowed error":     "SELECT 1/0",
	} {
		t.Run(name, func(t *testing.T) {
			each(t, postgres, func(t *testing.T, d database) {
				d.must(t, "ALTER TABLE {} ADD UNIQUE (note) DEFERRABLE INITIALLY DEFERRED")
				var seen outcomes
				_, err := resiliencesql.Tx(t.Context(), d, nil, func(ctx context.Context, tx *sql.Tx) (sql.Result, error) {
					result, _ := tx.ExecContext(ctx, d.sql(query))
					return result, nil
				}, retries(), &seen)
				seen.want(t, err, "failed", "ignored")
			})
		})
	}
}

func TestWrongPasswordIsNotRetried(t *testing.T) {
	each(t, servers, func(t *testing.T, d database) {
		d.dsn = strings.Replace(d.dsn, ":resilience@", ":mistyped@", 1)
		var seen outcomes
		err := d.at(t, d.addr).incrementInTx(t.Context(), retries(), &seen)
		seen.want(t, err, "failed", "ignored")
	})
}

func TestWriteWhoseRowCannotBeScannedIsNotRepeated(t *testing.T) {
	each(t, []engine{pgxEngine, pq, sqlite}, func(t *testing.T, d database) {
		var seen outcomes
		_, err := resiliencesql.Write(t.Context(), func(ctx context.Context) (note int, err error) {
			err = d.QueryRowContext(ctx, d.sql("UPDATE {} SET n = n + 1 WHERE id = 1 RETURNING note")).Scan(&note)
			return note, err
		}, retryEverything, retries(), &seen)
		seen.want(t, err, "unknown", "ignored")
		d.wantCounter(t, 1, 1)
	})
}
