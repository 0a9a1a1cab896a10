package resiliencesql_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/timeout"
)

func TestTimeoutIsAFailureHoweverTheFunctionWordsIt(t *testing.T) {
	for name, hang := range map[string]func(context.Context) error{
		"the cause is dropped": func(ctx context.Context) error { return fmt.Errorf("query: %v", testkit.Hang(ctx)) },
		"a bare ErrTxDone":     func(ctx context.Context) error { <-ctx.Done(); return sql.ErrTxDone },
		"a nested retry":       func(ctx context.Context) error { return resilience.Do(ctx, testkit.Hang, retries()) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db, _ := open(t, nil)
				var seen outcomes
				limit := timeout.New(time.Second)
				_, err := resiliencesql.Read(t.Context(), func(ctx context.Context) (int, error) { return 0, hang(ctx) }, &seen, limit)
				testkit.Matches(t, err, timeout.ErrExceeded)
				_, err = resiliencesql.Tx(t.Context(), db, nil, func(ctx context.Context, _ *sql.Tx) (int, error) { return 0, hang(ctx) }, &seen, limit)
				testkit.Matches(t, err, timeout.ErrExceeded)
				testkit.Equal(t, "outcomes", seen.String(), "failure failure")
			})
		})
	}
}
