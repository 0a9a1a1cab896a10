package standard_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
)

func ExampleNew() {
	users := standard.New("users", 2*time.Second)

	name, err := resilience.Execute(context.Background(), func(ctx context.Context) (string, error) {
		if retry.Attempt(ctx) == 1 {
			return "", errors.New("connection reset")
		}
		return "Ada", nil
	}, users)
	fmt.Println(name, err)
	// Output: Ada <nil>
}
