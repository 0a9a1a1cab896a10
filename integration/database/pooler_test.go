package database_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencesql"
)

// scripts/databases has its configuration.
var pgbouncer = engine{server: "pgbouncer", addr: testkit.ServerAddress("pgbouncer")}

// pooled returns d with a pool that goes through PgBouncer, after replacing one
// part of its data source name.
func (d database) pooled(t *testing.T, part, with string) database {
	pgbouncer.need(t)
	d.dsn = strings.Replace(d.dsn, part, with, 1)
	return d.at(t, pgbouncer.addr)
}

func TestPoolerThatDeniesTheClientBlamesTheRequest(t *testing.T) {
	t.Parallel()
	for name, typo := range map[string][2]string{
		"password":  {":resilience@", ":mistyped@"},
		"user":      {"//resilience:", "//mistyped:"},
		"database":  {"/resilience?", "/mistyped?"},
		"parameter": {"?", "?work_mem=1MB&"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, andNative(postgres), func(t *testing.T, d database) {
				var seen outcomes
				seen.want(t, d.pooled(t, typo[0], typo[1]).incrementInTx(t.Context(), retries(), &seen), "failed", "ignored")
			})
		})
	}
}

// It takes all of the pooler's connections, so it is not parallel.
func TestPoolerThatIsFullRefuses(t *testing.T) {
	each(t, postgres, func(t *testing.T, d database) {
		full := d.pooled(t, "", "")
		for range 20 { // max_client_conn, of which others may be using some
			if conn, err := full.Conn(t.Context()); err == nil {
				defer conn.Close()
			}
		}
		var seen outcomes
		_, err := resiliencesql.Write(t.Context(), func(ctx context.Context) (sql.Result, error) {
			return d.increment(ctx, full, 1)
		}, retries(), &seen)
		seen.want(t, err, "failed", "failure failure failure")
		if !strings.Contains(fmt.Sprint(err), "max_client_conn") {
			t.Errorf("got %v", err)
		}
	})
}

func TestPoolerThatHasNoServerRefuses(t *testing.T) {
	t.Parallel()
	d := setUp(t, pgxEngine)
	// In session mode a client keeps the pool's only server.
	check(t, d.pooled(t, "/resilience?", "/narrow?").Ping())

	var wg sync.WaitGroup // each waits for one of PgBouncer's timeouts
	for _, name := range []string{"narrow", "down"} {
		waiting := d.pooled(t, "/resilience?", "/"+name+"?")
		wg.Go(func() {
			var seen outcomes
			err := waiting.incrementByExec(t.Context(), &seen)
			seen.want(t, err, "failed", "failure")
			if !resiliencesql.Classify(err, false).Retry {
				t.Errorf("%s: %v would not be retried", name, err)
			}
		})
	}
	wg.Wait()
	d.wantCounter(t, 1, 0)
}

func TestWriteWhoseServerDiesBehindThePoolerIsUnknown(t *testing.T) {
	t.Parallel()
	each(t, postgres, func(t *testing.T, d database) {
		var seen outcomes
		_, err := resiliencesql.Exec(t.Context(), d.pooled(t, "", "").DB, inOrder(retries(), &seen),
			"SELECT pg_terminate_backend(pg_backend_pid())")
		seen.want(t, err, "unknown", "failure")
	})
}
