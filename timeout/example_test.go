package timeout_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/timeout"
)

func Example() {
	err := resilience.Do(context.Background(), func(ctx context.Context) error {
		<-ctx.Done() // a dependency that hangs
		return ctx.Err()
	}, timeout.New(10*time.Millisecond))
	fmt.Println(errors.Is(err, timeout.ErrExceeded))
	fmt.Println(err)
	// Output:
	// true
	// timeout: exceeded 10ms: context deadline exceeded
}

func ExampleWithAbandon() {
	stuck := make(chan struct{})
	defer close(stuck)
	legacy := bulkhead.New(8) // bounds the goroutines left behind

	err := resilience.Do(context.Background(), func(context.Context) error {
		<-stuck // ignores its context
		return nil
	}, legacy, timeout.New(50*time.Millisecond, timeout.WithAbandon()))
	fmt.Println(errors.Is(err, timeout.ErrExceeded))
	// Output: true
}
