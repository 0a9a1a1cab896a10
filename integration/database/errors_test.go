package database_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/resilience/resilience/resiliencesql"
)

func TestOrdinaryErrorsComeBackUntouched(t *testing.T) {
	t.Parallel()
	hangsUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangsUp.Close()

	each(t, andNative(all), func(t *testing.T, d database) {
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
				verify := func(_ sql.Result, err error) {
					t.Helper()
					seen.want(t, err, "failed", tt.outcome)
					if seen = nil; err != cause {
						t.Errorf("got %#v, want %#v", err, cause)
					}
				}
				verify(d.tx(t.Context(), nil, func(ctx context.Context, tx session) (sql.Result, error) {
					_, err := d.increment(ctx, tx, 1)
					check(t, err)
					cause = tt.fn(ctx, tx)
					return nil, cause
				}, retries(), &seen))
				d.wantCounter(t, 1, 0)
				if !tt.onlyTx {
					fn := func(ctx context.Context) (sql.Result, error) { cause = tt.fn(ctx, d); return nil, cause }
					verify(resiliencesql.Read(t.Context(), fn, retries(), &seen))
					verify(resiliencesql.Write(t.Context(), fn, retries(), &seen))
				}
			})
		}
	})
}

func TestCommitThatIsRefusedIsNotUnknown(t *testing.T) {
	t.Parallel()
	for name, query := range map[string]string{
		"deferred constraint": "UPDATE {} SET note = 'same'",
		"swallowed error":     "SELECT 1/0",
	} {
		t.Run(name, func(t *testing.T) {
			each(t, andNative(postgres), func(t *testing.T, d database) {
				d.must(t, "ALTER TABLE {} ADD UNIQUE (note) DEFERRABLE INITIALLY DEFERRED")
				var seen outcomes
				_, err := d.tx(t.Context(), nil, func(ctx context.Context, tx session) (sql.Result, error) {
					result, _ := tx.ExecContext(ctx, d.sql(query))
					return result, nil
				}, retries(), &seen)
				seen.want(t, err, "failed", "ignored")
			})
		})
	}
}

func TestWrongPasswordIsNotRetried(t *testing.T) {
	t.Parallel()
	each(t, andNative(servers), func(t *testing.T, d database) {
		d.dsn = strings.Replace(d.dsn, ":resilience@", ":mistyped@", 1)
		var seen outcomes
		err := d.at(t, d.addr).incrementInTx(t.Context(), retries(), &seen)
		seen.want(t, err, "failed", "ignored")
	})
}

func TestWriteWhoseRowCannotBeScannedIsNotRepeated(t *testing.T) {
	t.Parallel()
	for name, into := range map[string][]any{
		"wrong type":      {new(int)},
		"too many":        {new(string), new(string)},
		"none":            {},
		"not a pointer":   {""},
		"borrowed buffer": {new(sql.RawBytes)},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, []engine{pgxEngine, pq, sqlite, mattn}, func(t *testing.T, d database) {
				var seen outcomes
				_, err := resiliencesql.Write(t.Context(), func(ctx context.Context) (int, error) {
					return 0, d.QueryRowContext(ctx, d.sql(incrementFirst+" RETURNING note"), marker).Scan(into...)
				}, retryEverything, retries(), &seen)
				seen.want(t, err, "unknown", "ignored")
			})
		})
	}
}

func TestNativePgxWriteWhoseRowsCannotBeCollectedIsNotRepeated(t *testing.T) {
	t.Parallel()
	type onlyID struct{ ID int }
	type withAge struct{ ID, N, Age int }
	for name, collect := range map[string]func(pgx.Rows) (any, error){
		"too many rows": func(r pgx.Rows) (any, error) { return pgx.CollectExactlyOneRow(r, pgx.RowToMap) },
		"too few":       func(r pgx.Rows) (any, error) { return pgx.CollectRows(r, pgx.RowTo[int]) },
		"wrong type":    func(r pgx.Rows) (any, error) { return pgx.ForEachRow(r, []any{new(bool), new(bool)}, nil) },
		"by position":   func(r pgx.Rows) (any, error) { return pgx.CollectRows(r, pgx.RowToStructByPos[onlyID]) },
		"no field":      func(r pgx.Rows) (any, error) { return pgx.CollectRows(r, pgx.RowToStructByName[onlyID]) },
		"no column":     func(r pgx.Rows) (any, error) { return pgx.CollectRows(r, pgx.RowToStructByName[withAge]) },
	} {
		t.Run(name, func(t *testing.T) {
			d := setUp(t, pgxEngine)
			conn, err := pgx.Connect(t.Context(), fmt.Sprintf(d.dsn, d.addr))
			check(t, err)
			defer conn.Close(t.Context())
			var seen outcomes
			_, err = resiliencesql.Write(t.Context(), func(ctx context.Context) (any, error) {
				rows, _ := conn.Query(ctx, d.sql("UPDATE {} SET n = n + 1 RETURNING id, n"))
				return collect(rows)
			}, retryEverything, retries(), &seen)
			seen.want(t, err, "unknown", "ignored")
			d.wantCounter(t, 1, 1)
		})
	}
}

func TestArgumentThatCannotBeSentSaysNothingOfTheDatabase(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]any{"unsupported type": {make(chan int)}, "missing": nil} {
		t.Run(name, func(t *testing.T) {
			each(t, all, func(t *testing.T, d database) {
				want := "inconclusive"
				if args == nil && d.server != "" {
					want = "ignored" // these send the statement as it is, and the server objects
				}
				var seen outcomes
				_, err := resiliencesql.Exec(t.Context(), d.DB, inOrder(retries(), &seen), d.sql(incrementFirst), args...)
				seen.want(t, err, "failed", want)
				d.wantCounter(t, 1, 0)
			})
		})
	}
}

func TestOneStatementsInternalErrorDoesNotTrip(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"XX000", "53400"} {
		t.Run(state, func(t *testing.T) {
			each(t, postgres, func(t *testing.T, d database) {
				raise := "DO $$ BEGIN RAISE EXCEPTION 'bad geometry' USING ERRCODE = '" + state + "'; END $$"
				var seen outcomes
				policy := inOrder(hairTrigger(t), retries(), &seen)
				_, err := resiliencesql.Read(t.Context(), func(ctx context.Context) (sql.Result, error) { return d.ExecContext(ctx, raise) }, policy)
				seen.want(t, err, "failed", "ignored")
				_, err = resiliencesql.Exec(t.Context(), d.DB, policy, raise)
				seen.want(t, err, "unknown", "ignored ignored")
			})
		})
	}
}
