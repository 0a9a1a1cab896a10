// Command pgx uses resiliencesql with a native pgx pool, without database/sql.
// It creates the table example_visits in the database that DATABASE_URL names,
// and drops it again. With the server of scripts/databases:
//
//	DATABASE_URL=postgres://resilience:resilience@$(scripts/databases address postgres)/resilience go run ./examples/pgx
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/standard"
)

func main() {
	url := os.Getenv("DATABASE_URL")
	if url == "" {
		log.Fatal("set DATABASE_URL to a PostgreSQL database")
	}
	if err := run(context.Background(), url); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string) (err error) {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()

	postgres := standard.New("postgres", 5*time.Second)

	write := func(statement string) error {
		_, err := resiliencesql.Write(ctx, func(ctx context.Context) (pgconn.CommandTag, error) {
			return pool.Exec(ctx, statement)
		}, postgres)
		return err
	}
	if err := write("CREATE TABLE example_visits (n SERIAL)"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, write("DROP TABLE example_visits")) }()

	visit, err := resiliencesql.Transact(ctx, pool.Begin, func(ctx context.Context, tx pgx.Tx) (n int, err error) {
		err = tx.QueryRow(ctx, "INSERT INTO example_visits DEFAULT VALUES RETURNING n").Scan(&n)
		return n, err
	}, postgres)
	if err != nil {
		return err
	}
	fmt.Println("this is visit", visit)

	// A transaction that loses a conflict with another is run again from the start.
	serializable := func(ctx context.Context) (pgx.Tx, error) {
		return pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.Serializable})
	}
	_, err = resiliencesql.Transact(ctx, serializable, func(ctx context.Context, tx pgx.Tx) (pgconn.CommandTag, error) {
		return tx.Exec(ctx, "INSERT INTO example_visits SELECT max(n) + 1 FROM example_visits")
	}, postgres)
	if err != nil {
		return err
	}

	visits, err := resiliencesql.Read(ctx, func(ctx context.Context) ([]int, error) {
		rows, err := pool.Query(ctx, "SELECT n FROM example_visits ORDER BY n")
		if err != nil {
			return nil, err
		}
		return pgx.CollectRows(rows, pgx.RowTo[int])
	}, postgres)
	if err != nil {
		return err
	}
	fmt.Println("visits:", visits)
	return nil
}
