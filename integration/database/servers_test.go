// Package database_test tests resiliencesql against real databases. SQLite is
// embedded; scripts/databases starts the others.
package database_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	_ "github.com/mattn/go-sqlite3"
	_ "modernc.org/sqlite"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
)

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{}) // it logs each connection that a test cuts
	m.Run()
}

// An engine is a driver and the server that it talks to.
type engine struct {
	driver string
	server string // as scripts/databases names it; empty if embedded
	addr   string
	dsn    string // with a %s for the address, or the file
	param  string
}

const postgresDSN = "postgres://resilience:resilience@%s/resilience?sslmode=disable"

var (
	pgxEngine = engine{"pgx", "postgres", testkit.ServerAddress("postgres"), postgresDSN, "$1"}
	pq        = engine{"postgres", "postgres", testkit.ServerAddress("postgres"), postgresDSN, "$1"}
	mariadb   = engine{"mysql", "mariadb", testkit.ServerAddress("mariadb"), "resilience:resilience@tcp(%s)/resilience", "?"}
	sqlite    = engine{driver: "sqlite", dsn: "file:%s?_pragma=synchronous(off)", param: "?"}
	mattn     = engine{driver: "sqlite3", dsn: "file:%s?_sync=off&_busy_timeout=0", param: "?"}

	embedded = []engine{sqlite, mattn}
	postgres = []engine{pgxEngine, pq}
	servers  = []engine{pgxEngine, pq, mariadb}
	all      = []engine{pgxEngine, pq, mariadb, sqlite, mattn}
)

// A database is an engine with a table of the test's own, in which the rows 1
// and 2 each have a counter at 0.
type database struct {
	engine
	*sql.DB
	table string
}

func each(t *testing.T, engines []engine, test func(*testing.T, database)) {
	for _, e := range engines {
		t.Run(e.driver, func(t *testing.T) { test(t, setUp(t, e)) })
	}
}

// need skips the test if e cannot be used, or under CI fails it.
func (e engine) need(t *testing.T) {
	missing := t.Skipf
	if os.Getenv("CI") == "true" {
		missing = t.Fatalf
	}
	if e == mattn && !haveCgo {
		missing("mattn/go-sqlite3 needs a C compiler and CGO_ENABLED=1")
	}
	if e.server != "" {
		conn, err := net.Dial("tcp", e.addr)
		if err != nil {
			missing("%s is not running; start it with: scripts/databases start", e.server)
		}
		conn.Close()
	}
}

func setUp(t *testing.T, e engine) database {
	e.need(t)
	if e.server == "" {
		e.addr = filepath.Join(t.TempDir(), "test.db")
	}
	d := database{engine: e, table: "t_" + strings.ToLower(rand.Text())}.at(t, e.addr)
	d.must(t, "CREATE TABLE {} (id INT PRIMARY KEY, n INT NOT NULL, note TEXT)")
	t.Cleanup(func() { d.at(t, e.addr).must(t, "DROP TABLE {}") })
	d.must(t, "INSERT INTO {} (id, n) VALUES (1, 0), (2, 0)")
	return d
}

// at returns d with a new pool, which connects to addr.
func (d database) at(t *testing.T, addr string) database {
	db, err := sql.Open(d.driver, fmt.Sprintf(d.dsn, addr))
	check(t, err)
	t.Cleanup(func() { db.Close() })
	d.DB = db
	return d
}

// sql puts the table for {} and the driver's parameter for ?.
func (d database) sql(query string) string {
	return strings.NewReplacer("{}", d.table, "?", d.param).Replace(query)
}

func (d database) must(t *testing.T, query string) {
	t.Helper()
	_, err := d.Exec(d.sql(query))
	check(t, err)
}

// A session is a pool, a connection or a transaction.
type session interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// marker travels as an argument, so that a proxy sees it when a statement is
// executed and not when it is prepared.
const marker = "<marker>"

func (d database) increment(ctx context.Context, s session, id int) (sql.Result, error) {
	return s.ExecContext(ctx, d.sql(fmt.Sprint("UPDATE {} SET n = n + 1, note = ? WHERE id = ", id)), marker)
}

const incrementFirst = "UPDATE {} SET n = n + 1, note = ? WHERE id = 1"

func (d database) incrementByExec(ctx context.Context, p resilience.Policy) error {
	_, err := resiliencesql.Exec(ctx, d.DB, p, d.sql(incrementFirst), marker)
	return err
}

func (d database) incrementInTx(ctx context.Context, policies ...resilience.Policy) error {
	return resiliencesql.DoTx(ctx, d, nil, func(ctx context.Context, tx *sql.Tx) error {
		_, err := d.increment(ctx, tx, 1)
		return err
	}, policies...)
}

func (d database) counter(ctx context.Context, s session, id int) (n int, err error) {
	err = s.QueryRowContext(ctx, d.sql(fmt.Sprint("SELECT n FROM {} WHERE ? <> '' AND id = ", id)), marker).Scan(&n)
	return n, err
}

func (d database) wantCounter(t *testing.T, id, want int) {
	t.Helper()
	if got, err := d.counter(t.Context(), d, id); err != nil || got != want {
		t.Errorf("counter %d is %d (error %v), want %d", id, got, err, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func inOrder(policies ...resilience.Policy) resilience.Policy {
	return resilience.MustNew(resilience.WithPolicies(policies...))
}

func retries() resilience.Policy { return retry.New(retry.WithBackoff(retry.Constant(0))) }

// persistently retries for as long as contention can last on a slow machine.
func persistently() resilience.Policy {
	return retry.New(retry.WithMaxAttempts(1000), retry.WithoutBudget(),
		retry.WithBackoff(retry.Exponential(time.Millisecond, 100*time.Millisecond)))
}

// outcomes is a policy that records what a breaker in its place would be told.
type outcomes []string

func (o *outcomes) Run(ctx context.Context, next resilience.Next) resilience.Result {
	r := next.Run(ctx)
	*o = append(*o, r.Verdict().Outcome.String())
	return r
}

// fate returns what err claims.
func fate(err error) string {
	switch {
	case err == nil:
		return "done"
	case errors.Is(err, resiliencesql.ErrOutcomeUnknown):
		return "unknown"
	}
	return "failed"
}

// want checks the fate of err, and the attempts' outcomes.
func (o *outcomes) want(t *testing.T, err error, want, attempts string) {
	t.Helper()
	if got, seen := fate(err), strings.Join(*o, " "); got != want || seen != attempts {
		t.Errorf("%s after %q, want %s after %q; the error is %v", got, seen, want, attempts, err)
	}
}
