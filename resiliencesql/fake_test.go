package resiliencesql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/retry"
)

// errHang makes a step of the fake driver wait for its context to end.
var errHang = errors.New("hang")

// faults says how the first connect, begin, exec, commit or rollback ends.
type faults map[string]error

// A fake is a database/sql driver that records its steps.
type fake struct {
	mu     sync.Mutex
	faults faults
	steps  []string
	dials  int
	driver driver.Driver
}

func open(t *testing.T, f faults) (*sql.DB, *fake) {
	d := &fake{faults: maps.Clone(f)}
	db := sql.OpenDB(d)
	t.Cleanup(func() { db.Close() })
	return db, d
}

func (d *fake) step(ctx context.Context, name string) error {
	d.mu.Lock()
	d.steps = append(d.steps, name)
	err := d.faults[name]
	delete(d.faults, name)
	d.mu.Unlock()
	if err == errHang {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

func (d *fake) String() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.Join(d.steps, " ")
}

// Connect is recorded as a step only if it fails.
func (d *fake) Connect(ctx context.Context) (driver.Conn, error) {
	d.mu.Lock()
	d.dials++
	fails := d.faults["connect"] != nil
	d.mu.Unlock()
	if fails {
		return nil, d.step(ctx, "connect")
	}
	return &fakeConn{fake: d}, nil
}

func (d *fake) Driver() driver.Driver { return d.driver }

type fakeConn struct {
	driver.Conn // for the methods that are never called
	fake        *fake
	ctx         context.Context // of the transaction
}

func (c *fakeConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	c.ctx = ctx
	if opts.ReadOnly {
		return c, c.fake.step(ctx, "begin-read-only")
	}
	return c, c.fake.step(ctx, "begin")
}

func (c *fakeConn) ExecContext(ctx context.Context, _ string, _ []driver.NamedValue) (driver.Result, error) {
	return driver.RowsAffected(1), c.fake.step(ctx, "exec")
}

func (c *fakeConn) Commit() error   { return c.fake.step(c.ctx, "commit") }
func (c *fakeConn) Rollback() error { return c.fake.step(c.ctx, "rollback") }
func (c *fakeConn) Close() error    { return nil }

// A nativeTx is a transaction on the fake that behaves as pgx's does.
type nativeTx struct {
	fake   *fake
	closed bool
}

var errTxClosed = errors.New("tx is closed")

func (d *fake) Begin(ctx context.Context) (*nativeTx, error) {
	return &nativeTx{fake: d}, d.step(ctx, "begin")
}

func (tx *nativeTx) ExecContext(ctx context.Context, _ string, _ ...any) (sql.Result, error) {
	return driver.RowsAffected(1), tx.fake.step(ctx, "exec")
}

func (tx *nativeTx) Commit(ctx context.Context) error   { return tx.end(ctx, "commit") }
func (tx *nativeTx) Rollback(ctx context.Context) error { return tx.end(ctx, "rollback") }

func (tx *nativeTx) end(ctx context.Context, step string) error {
	if tx.closed {
		return errTxClosed
	}
	tx.closed = true
	if err := ctx.Err(); err != nil {
		return &pgconnError{true, err}
	}
	return tx.fake.step(ctx, step)
}

func retries() resilience.Policy { return retry.New(retry.WithBackoff(retry.Constant(1))) }

func retriesEverything() resilience.Policy {
	return resilience.MustNew(
		resilience.WithClassifier(func(error, resilience.Verdict) resilience.Verdict {
			return resilience.Verdict{Retry: true}
		}),
		resilience.WithPolicies(retries()),
	)
}

// outcomes is a policy that records what a breaker in its place would be told.
type outcomes []string

func (o *outcomes) Run(ctx context.Context, next resilience.Next) resilience.Result {
	r := next.Run(ctx)
	*o = append(*o, r.Verdict().Outcome.String())
	return r
}

func (o *outcomes) String() string { return strings.Join(*o, " ") }
