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

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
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

	postgres := resilience.MustNew(resilience.WithPolicies(
		resilience.Propose(resiliencesql.Classify), // for calls made with Do or Execute
		timeout.New(5*time.Second),
		circuit.New(circuit.WithAdaptive()),
		retry.New(),
	))
	if err := resilience.Do(ctx, pool.Ping, postgres); err != nil {
		return err
	}

	write := func(statement string) error {
		_, err := resiliencesql.Write(ctx, func(ctx context.Context) (pgconn.CommandTag, error) {
			return pool.Exec(ctx, statement)
		}, postgres)
		return err
	}
	if err := write("CREATE TABLE example_visits (n INT NOT NULL)"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, write("DROP TABLE example_visits")) }()

	// A whole transaction is applied or not, as one statement is.
	_, err = resiliencesql.Write(ctx, func(ctx context.Context) (n int, err error) {
		err = pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.Serializable}, func(tx pgx.Tx) error {
			if err := tx.QueryRow(ctx, "SELECT count(*) + 1 FROM example_visits").Scan(&n); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "INSERT INTO example_visits VALUES ($1)", n)
			return err
		})
		return n, err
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
