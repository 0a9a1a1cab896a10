package manual_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	_ "modernc.org/sqlite"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
)

func Example_database() {
	ctx, policies := context.Background(), newPipeline()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection has a memory of its own
	if _, err := db.Exec("CREATE TABLE users (id, name); INSERT INTO users VALUES (1, 'Ada')"); err != nil {
		fmt.Println(err)
	}

	id := 1
	name, err := resiliencesql.Read(ctx, func(ctx context.Context) (name string, err error) {
		err = db.QueryRowContext(ctx, "SELECT name FROM users WHERE id = ?", id).Scan(&name)
		return name, err
	}, policies)
	fmt.Println(name, err)
	// Output: Ada <nil>
}

func Example_consumer() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	breaker := circuit.New(circuit.WithFailureThreshold(1), circuit.WithResetTimeout(time.Millisecond))
	attempts := 0
	deliverNext := func(context.Context) error {
		if attempts++; attempts == 1 {
			return resilience.Permanent(errors.New("refused"))
		}
		stop()
		return nil
	}
	policies := resilience.MustNew(resilience.WithPolicies(breaker, retry.New()))

	for breaker.Wait(ctx) == nil { // pauses while the circuit is open
		if err := resilience.Do(ctx, deliverNext, policies); err != nil {
			fmt.Println(err) // the message stays queued
		}
	}
	fmt.Println(attempts, breaker.State())
	// Output:
	// refused
	// 2 closed
}
