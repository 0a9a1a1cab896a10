// Package database_test tests resiliencesql against real databases. SQLite is
// embedded; scripts/databases starts the others.
package database_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	_ "github.com/mattn/go-sqlite3"
	_ "modernc.org/sqlite"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
)

var thorough = flag.Bool("thorough", false, "cut connections in more ways, and contend for longer")

func TestMain(m *testing.M) {
	_ = mysql.SetLogger(&mysql.NopLogger{}) // it logs each connection that a test cuts
	// The tests mostly wait for a server, so by default more run at once than there are cores.
	_ = flag.Set("test.parallel", "4")
	m.Run()
}

// An engine is a driver and the server that it talks to.
type engine struct {
	driver string
	server string // as scripts/databases names it; empty if embedded
	addr   string
	dsn    string // with a %s for the address, or the file
	param  string
	native bool // transactions go through Transact on a pgxpool.Pool
}

const postgresDSN = "postgres://resilience:resilience@%s/resilience?sslmode=disable"

var (
	pgxEngine = engine{"pgx", "postgres", testkit.ServerAddress("postgres"), postgresDSN, "$1", false}
	nativePgx = engine{"pgx", "postgres", testkit.ServerAddress("postgres"), postgresDSN, "$1", true}
	pq        = engine{"postgres", "postgres", testkit.ServerAddress("postgres"), postgresDSN, "$1", false}
	mariadb   = engine{"mysql", "mariadb", testkit.ServerAddress("mariadb"), "resilience:resilience@tcp(%s)/resilience", "?", false}
	sqlite    = engine{driver: "sqlite", dsn: "file:%s?_pragma=synchronous(off)", param: "?"}
	mattn     = engine{driver: "sqlite3", dsn: "file:%s?_sync=off&_busy_timeout=0", param: "?"}

	embedded = []engine{sqlite, mattn}
	postgres = []engine{pgxEngine, pq}
	servers  = []engine{pgxEngine, pq, mariadb}
	all      = []engine{pgxEngine, pq, mariadb, sqlite, mattn}
)

// andNative adds native pgx to the engines, for a test of transactions.
func andNative(engines []engine) []engine { return slices.Concat(engines, []engine{nativePgx}) }

// A database is an engine with a table of the test's own, in which the rows 1
// and 2 each have a counter at 0.
type database struct {
	engine
	*sql.DB
	pool  *pgxpool.Pool // if the engine is native
	table string
}

func each(t *testing.T, engines []engine, test func(*testing.T, database)) {
	for _, e := range engines {
		name := e.driver
		if e.native {
			name = "pgxpool"
		}
		t.Run(name, func(t *testing.T) { test(t, setUp(t, e)) })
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
	if d.native {
		d.pool, err = pgxpool.New(t.Context(), fmt.Sprintf(d.dsn, addr))
		check(t, err)
		t.Cleanup(d.pool.Close) // which hangs if a transaction was left open
	}
	return d
}

// sized returns d with a new pool of n connections.
func (d database) sized(t *testing.T, n int) database {
	if d.native {
		d.dsn += fmt.Sprint("&pool_max_conns=", n)
		return database{d.engine, d.DB, d.at(t, d.addr).pool, d.table} // database/sql would not take that setting
	}
	d = d.at(t, d.addr)
	d.SetMaxOpenConns(n)
	d.SetMaxIdleConns(n)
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
}

// A nativeTx is pgx's transaction as a session.
type nativeTx struct{ pgx.Tx }

func (tx nativeTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := tx.Exec(ctx, query, args...)
	return driver.RowsAffected(tag.RowsAffected()), err
}

func queryRow(ctx context.Context, s session, query string, args ...any) pgx.Row {
	if tx, ok := s.(nativeTx); ok {
		return tx.QueryRow(ctx, query, args...)
	}
	return s.(interface {
		QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	}).QueryRowContext(ctx, query, args...)
}

// tx is Tx, or Transact if the engine is native.
func (d database) tx(ctx context.Context, opts *sql.TxOptions, fn func(context.Context, session) (sql.Result, error), policies ...resilience.Policy) (sql.Result, error) {
	if !d.native {
		return resiliencesql.Tx(ctx, d, opts, func(ctx context.Context, tx *sql.Tx) (sql.Result, error) { return fn(ctx, tx) }, policies...)
	}
	var native pgx.TxOptions
	if opts != nil && opts.Isolation == sql.LevelSerializable {
		native.IsoLevel = pgx.Serializable
	}
	if opts != nil && opts.ReadOnly {
		native.AccessMode = pgx.ReadOnly
	}
	begin := func(ctx context.Context) (pgx.Tx, error) { return d.pool.BeginTx(ctx, native) }
	return resiliencesql.Transact(ctx, begin, func(ctx context.Context, tx pgx.Tx) (sql.Result, error) { return fn(ctx, nativeTx{tx}) }, policies...)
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
	_, err := d.tx(ctx, nil, func(ctx context.Context, tx session) (sql.Result, error) { return d.increment(ctx, tx, 1) }, policies...)
	return err
}

func (d database) counter(ctx context.Context, s session, id int) (n int, err error) {
	err = queryRow(ctx, s, d.sql(fmt.Sprint("SELECT n FROM {} WHERE ? <> '' AND id = ", id)), marker).Scan(&n)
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
