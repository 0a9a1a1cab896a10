package manual_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"reflect"
	"time"

	_ "modernc.org/sqlite"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

func Example_writtenOut() {
	dns := resilience.MustNew(resilience.WithName("dns"), resilience.WithPolicies(
		timeout.New(2*time.Second),                  // for the whole call
		circuit.New(circuit.WithAdaptive()),         // backs off while it is down
		bulkhead.New(1000, bulkhead.WithAdaptive()), // finds its own limit, up to 1,000
		retry.New(), // with backoff and a budget
	))

	for i, p := range standard.New("dns", 2*time.Second).Policies() {
		fmt.Println(reflect.DeepEqual(p.(resilience.Describer).Describe(), dns.Policies()[i].(resilience.Describer).Describe()))
	}
	// Output:
	// true
	// true
	// true
	// true
}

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

	_, err = resiliencesql.Exec(ctx, db, policies, "INSERT INTO users VALUES (?, ?)", 2, "Grace")
	if errors.Is(err, resilience.ErrOutcomeUnknown) {
		log.Print("the row may be there: look before you insert it again")
	}
	fmt.Println(err)
	// Output:
	// Ada <nil>
	// <nil>
}

type messages []string

func (q *messages) PutBack(msg string) { *q = append(*q, msg) }

func (q *messages) Receive() (msg string) {
	msg, *q = (*q)[0], (*q)[1:]
	return msg
}

func Example_consumer() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	errInvalid := errors.New("invalid")
	queue, attempts := messages{"poison", "order"}, 0
	deliver := func(_ context.Context, msg string) error {
		if attempts++; msg == "poison" {
			return resilience.Expected(errInvalid)
		} else if attempts <= 12 {
			return errors.New("refused")
		}
		stop()
		return nil
	}

	breaker := circuit.New(circuit.WithAdaptive())
	policies := resilience.MustNew(resilience.WithPolicies(timeout.New(time.Second), breaker))
	for breaker.Wait(ctx) == nil { // pauses while the circuit is open
		msg := queue.Receive() // outside Do: an empty queue is no failure
		err := resilience.Do(ctx, func(ctx context.Context) error { return deliver(ctx, msg) }, policies)
		if err != nil && !errors.Is(err, errInvalid) { // deliver marks errInvalid as Expected
			queue.PutBack(msg)
		}
	}
	fmt.Println(attempts, len(queue), breaker.State())
	// Output: 13 0 half_open
}
