// Command database moves money in a SQLite database that another connection has
// locked. The transaction fails, is run again, and is applied once.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/standard"
)

var errInsufficientFunds = errors.New("insufficient funds")

type bank struct {
	db     *sql.DB
	policy resilience.Policy
}

// transfer returns what the payer has left.
func (b bank) transfer(ctx context.Context, from, to string, amount int) (int, error) {
	return resiliencesql.Tx(ctx, b.db, nil, func(ctx context.Context, tx *sql.Tx) (left int, err error) {
		const add = "UPDATE accounts SET balance = balance + ? WHERE name = ? RETURNING balance"
		if err := tx.QueryRowContext(ctx, add, -amount, from).Scan(&left); err != nil {
			return 0, err
		}
		if left < 0 {
			return 0, errInsufficientFunds
		}
		return left, tx.QueryRowContext(ctx, add, amount, to).Scan(new(int))
	}, b.policy)
}

func (b bank) balance(ctx context.Context, name string) (int, error) {
	return resiliencesql.Read(ctx, func(ctx context.Context) (n int, err error) {
		err = b.db.QueryRowContext(ctx, "SELECT balance FROM accounts WHERE name = ?", name).Scan(&n)
		return n, err
	}, b.policy)
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "bank")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "bank.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, `
		CREATE TABLE accounts (name TEXT PRIMARY KEY, balance INT NOT NULL);
		INSERT INTO accounts VALUES ('ada', 100), ('bo', 0)`); err != nil {
		return err
	}

	// The fault: a rival holds the write lock until the transfer has failed once.
	rival, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if _, err := rival.ExecContext(ctx, "UPDATE accounts SET balance = balance"); err != nil {
		return err
	}
	observer := resilience.ObserverFunc(func(_ context.Context, e resilience.Event) {
		fmt.Printf("%s: %v\n", e.Name, e.Err)
		if rival.Rollback() == nil {
			fmt.Println("the other connection lets go of its lock")
		}
	})

	b := bank{db, standard.New("bank", 30*time.Second, resilience.WithObserver(observer))}
	left, err := b.transfer(ctx, "ada", "bo", 30)
	if err != nil {
		return err
	}
	fmt.Println("ada pays 30, which leaves", left)

	// The program's own error is rolled back, and neither retried nor wrapped.
	_, err = b.transfer(ctx, "ada", "bo", 500)
	fmt.Println("ada cannot pay 500:", err)

	for _, name := range []string{"ada", "bo"} {
		n, err := b.balance(ctx, name)
		if err != nil {
			return err
		}
		fmt.Println(name, "has", n)
	}
	return nil
}
