package resiliencesql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
)

func ExampleTx() {
	ctx := context.Background()
	db := sql.OpenDB(&fake{faults: faults{"exec": errDeadlock}}) // its first statement deadlocks
	defer db.Close()

	closed, err := resiliencesql.Tx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) (int64, error) {
		result, err := tx.ExecContext(ctx, "DELETE FROM accounts WHERE balance = 0")
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}, retry.New())
	fmt.Println(closed, err)
	// Output: 1 <nil>
}

func ExampleDoTx() {
	ctx := context.Background()
	db := sql.OpenDB(&fake{faults: faults{"exec": errDeadlock}}) // its first statement deadlocks
	defer db.Close()

	bank := standard.New("bank", 5*time.Second)
	err := resiliencesql.DoTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance - 10 WHERE id = 1"); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance + 10 WHERE id = 2")
		return err
	}, bank)
	fmt.Println(err)
	// Output: <nil>
}

func ExampleTransact() {
	ctx := context.Background()
	pool := &fake{faults: faults{"exec": errDeadlock}} // as a *pgxpool.Pool; its first statement deadlocks

	closed, err := resiliencesql.Transact(ctx, pool.Begin, func(ctx context.Context, tx *nativeTx) (int64, error) {
		result, err := tx.ExecContext(ctx, "DELETE FROM accounts WHERE balance = 0")
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}, retry.New())
	fmt.Println(closed, err)
	// Output: 1 <nil>
}

func ExampleExec() {
	ctx := context.Background()
	db := sql.OpenDB(&fake{faults: faults{"exec": errReset}}) // it loses the first answer
	defer db.Close()
	orders := retry.New()

	_, err := resiliencesql.Exec(ctx, db, orders, "INSERT INTO orders (id) VALUES (?)", 42)
	if errors.Is(err, resiliencesql.ErrOutcomeUnknown) {
		fmt.Println("look for order 42 before placing it again")
	}
	// Output: look for order 42 before placing it again
}

func ExampleWrite() {
	insertOrder := func(ctx context.Context) (id int, err error) { // as an ORM would
		if retry.Attempt(ctx) == 1 {
			return 0, errRefused // nothing was sent
		}
		return 42, nil
	}
	fmt.Println(resiliencesql.Write(context.Background(), insertOrder, retry.New()))
	// Output: 42 <nil>
}

func ExampleRead() {
	countUsers := func(ctx context.Context) (int, error) {
		if retry.Attempt(ctx) == 1 {
			return 0, errReset // the connection breaks
		}
		return 3, nil
	}
	fmt.Println(resiliencesql.Read(context.Background(), countUsers, retry.New()))
	// Output: 3 <nil>
}

func ExampleClassify() {
	database := resilience.MustNew(resilience.WithPolicies(
		resilience.Propose(resiliencesql.Classify),
		circuit.New(),
		retry.New(),
	))
	err := resilience.Do(context.Background(), func(ctx context.Context) error {
		fmt.Println("attempt", retry.Attempt(ctx))
		return errConstraint
	}, database)
	fmt.Println(err)
	// Output:
	// attempt 1
	// SQLSTATE 23505
}
