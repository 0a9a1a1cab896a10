// Command hello is the README's first program.
package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

var users = resilience.MustNew(resilience.WithPolicies( // outermost first
	timeout.New(2*time.Second), // for the whole call
	circuit.New(),              // opens after 5 failed calls in a row
	bulkhead.New(32),           // calls at a time
	retry.New(),                // 3 attempts, with backoff and a budget
))

func fetchUser(ctx context.Context) (string, error) {
	if retry.Attempt(ctx) == 1 {
		return "", errors.New("connection reset")
	}
	return "Ada", nil
}

func main() {
	name, err := resilience.Execute(context.Background(), fetchUser, users)
	fmt.Println(name, err) // Ada <nil>
}
