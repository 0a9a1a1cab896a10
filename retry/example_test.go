package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func Example() {
	policy := retry.New(
		retry.WithMaxAttempts(4),
		retry.WithBackoff(retry.Exponential(time.Millisecond, time.Second)),
	)
	err := resilience.Do(context.Background(), func(context.Context) error { return io.ErrUnexpectedEOF }, policy)
	fmt.Println(err)
	fmt.Println(errors.Is(err, retry.ErrExhausted), errors.Is(err, io.ErrUnexpectedEOF))
	// Output:
	// retry: gave up after 4 attempts: unexpected EOF
	// true true
}

func ExampleWithUnlimitedAttempts() {
	untilReady := retry.New(retry.WithUnlimitedAttempts(), retry.WithBackoff(retry.Constant(time.Millisecond)))
	polls, err := resilience.Execute(context.Background(), func(ctx context.Context) (int, error) {
		if retry.Attempt(ctx) < 5 {
			return 0, errors.New("still starting")
		}
		return retry.Attempt(ctx), nil
	}, timeout.New(time.Minute), untilReady)
	fmt.Println(polls, err)
	// Output: 5 <nil>
}

func ExampleNewBudget() {
	// Reads and writes together may retry one call in ten.
	budget := retry.NewBudget(0.1, 0, time.Minute)
	reads, writes := retry.New(retry.WithBudget(budget)), retry.New(retry.WithBudget(budget))

	down := func(context.Context) error { return errors.New("down") }
	fmt.Println(resilience.Do(context.Background(), down, reads))
	fmt.Println(errors.Is(resilience.Do(context.Background(), down, writes), retry.ErrBudgetExhausted))
	// Output:
	// retry: gave up after 1 attempt (retry budget exhausted): down
	// true
}
