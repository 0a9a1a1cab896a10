package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/ratelimit"
)

func Example() {
	quota := ratelimit.New(1.0/3600, 2) // one an hour, and two in a burst
	sendReport := func(context.Context) error { fmt.Println("sent"); return nil }

	for range 3 {
		err := resilience.Do(context.Background(), sendReport, quota)
		if limited, ok := errors.AsType[*ratelimit.LimitedError](err); ok {
			wait, _ := limited.RetryAfter()
			fmt.Println("come back in", wait.Round(time.Hour))
		}
	}
	// Output:
	// sent
	// sent
	// come back in 1h0m0s
}
