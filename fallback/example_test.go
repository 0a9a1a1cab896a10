package fallback_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
)

func Example() {
	prices := resilience.MustNew(resilience.WithPolicies(circuit.New()))
	fetchPrice := func(context.Context) (int, error) { return 0, errors.New("connection refused") }

	lastKnown := fallback.New(func(_ context.Context, err error) (int, error) {
		fmt.Println("using the last known price:", err)
		return 42, nil
	})
	fmt.Println(resilience.Execute(context.Background(), fetchPrice, lastKnown, prices))
	// Output:
	// using the last known price: connection refused
	// 42 <nil>
}

func ExampleWithPredicate() {
	breaker := circuit.New(circuit.WithFailureThreshold(1))
	recommend := func(context.Context) ([]string, error) { return nil, errors.New("connection refused") }

	whileOpen := fallback.Value([]string{"bestsellers"}, fallback.WithPredicate(func(err error) bool {
		return errors.Is(err, circuit.ErrOpen)
	}))
	for range 2 {
		fmt.Println(resilience.Execute(context.Background(), recommend, whileOpen, breaker))
	}
	// Output:
	// [] connection refused
	// [bestsellers] <nil>
}

func ExampleDo() {
	publish := func(context.Context) error { return errors.New("broker is down") }
	spool := fallback.Do(func(context.Context, error) error {
		fmt.Println("spooled to disk")
		return nil
	})
	fmt.Println(resilience.Do(context.Background(), publish, spool))
	// Output:
	// spooled to disk
	// <nil>
}
