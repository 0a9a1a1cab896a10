package bulkhead_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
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
