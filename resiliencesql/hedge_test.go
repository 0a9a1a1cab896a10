package resiliencesql_test

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/resiliencesql"
)

func TestOnlyReadIsHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, pool := open(t, nil)
		var calls atomic.Int32
		slow := func(ctx context.Context) (int, error) {
			calls.Add(1)
			time.Sleep(time.Minute)
			return 0, ctx.Err()
		}
		count := func(_ int, err error) int32 {
			if err != nil {
				t.Error(err)
			}
			time.Sleep(time.Hour)
			return calls.Swap(0)
		}
		got := map[string]int32{
			"Read":  count(resiliencesql.Read(t.Context(), slow, hedge.New(time.Second))),
			"Write": count(resiliencesql.Write(t.Context(), slow, hedge.New(time.Second))),
			"Tx": count(resiliencesql.Tx(t.Context(), db, nil, func(ctx context.Context, _ *sql.Tx) (int, error) {
				return slow(ctx)
			}, hedge.New(time.Second))),
			"Transact": count(resiliencesql.Transact(t.Context(), pool.Begin, func(ctx context.Context, _ *nativeTx) (int, error) {
				return slow(ctx)
			}, hedge.New(time.Second))),
		}
		if diff := cmp.Diff(map[string]int32{"Read": 2, "Write": 1, "Tx": 1, "Transact": 1}, got); diff != "" {
			t.Errorf("calls (-want +got):\n%s", diff)
		}
	})
}
