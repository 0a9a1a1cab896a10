package clock_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/retry"
)

func ExampleFake() {
	fake := clock.NewFake(time.Now())
	breaker := circuit.New(circuit.WithFailureThreshold(1), circuit.WithClock(fake))
	_ = resilience.Do(context.Background(), func(context.Context) error { return errors.New("down") }, breaker)
	fmt.Println(breaker.State())

	fake.Advance(30 * time.Second)
	fmt.Println(breaker.State())
	// Output:
	// open
	// half_open
}

func ExampleFake_WaitForSleepers() {
	ctx := context.Background()
	fake := clock.NewFake(time.Now())
	hourly := retry.New(retry.WithMaxAttempts(2), retry.WithBackoff(retry.Constant(time.Hour)), retry.WithClock(fake))
	done := make(chan error)
	go func() { done <- resilience.Do(ctx, func(context.Context) error { return errors.New("down") }, hourly) }()

	_ = fake.WaitForSleepers(ctx, 1)
	fake.Advance(time.Hour)
	fmt.Println(<-done)
	// Output: retry: gave up after 2 attempts: down
}
