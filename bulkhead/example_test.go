package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

func Example() {
	reports := bulkhead.New(1, bulkhead.WithMaxWait(0))
	running, finish := make(chan struct{}), make(chan struct{})
	defer close(finish)
	go func() {
		_ = resilience.Do(context.Background(), func(context.Context) error {
			close(running)
			<-finish
			return nil
		}, reports)
	}()
	<-running

	err := resilience.Do(context.Background(), func(context.Context) error { return nil }, reports)
	fmt.Println(errors.Is(err, bulkhead.ErrFull), reports.InFlight())
	// Output: true 1
}

// The standard pipeline has an adaptive bulkhead with a ceiling of 1,000.
func Example_standard() {
	ctx, query := context.Background(), func(context.Context) error { return nil }

	search := standard.New("search", time.Second)

	err := resilience.Do(ctx, query, search)
	if errors.Is(err, resilience.ErrShed) {
		fmt.Println("search is overloaded; the query was not sent")
	}
	fmt.Println(err)
	// Output: <nil>
}

func ExampleWithAdaptive() {
	permits := bulkhead.New(200, bulkhead.WithAdaptive())
	search := resilience.MustNew(resilience.WithPolicies(
		timeout.New(time.Second),
		circuit.New(circuit.WithAdaptive()),
		permits,
		retry.New(),
	))

	err := resilience.Do(context.Background(), func(context.Context) error { return nil }, search)
	fmt.Println(err, permits.Limit())
	// Output: <nil> 200
}

func ExamplePrioritize() {
	orders := standard.New("orders", time.Second)
	ctx := context.Background()
	checkOut := func(context.Context) error { return nil }

	err := resilience.Do(bulkhead.Prioritize(ctx, bulkhead.High), checkOut, orders)
	fmt.Println(err)
	// Output: <nil>
}

func ExampleBulkhead_Reconfigure() {
	reports := bulkhead.New(32)
	fmt.Println(reports.Reconfigure(16), reports.Limit())
	fmt.Println(reports.Reconfigure(0), reports.Limit())
	// Output:
	// <nil> 16
	// bulkhead: Reconfigure(0): must be at least 1 16
}
