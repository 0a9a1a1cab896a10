package balance_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/standard"
)

func Example() {
	replicas := balance.New([]string{"10.0.0.1:80", "10.0.0.2:80", "10.0.0.3:80"})
	users := standard.New("users", time.Second, resilience.WithPolicies(replicas))

	served := 0
	for range 100 {
		err := resilience.Do(context.Background(), func(ctx context.Context) error {
			if replicas.Endpoint(ctx) == "10.0.0.2:80" {
				return errors.New("connection refused")
			}
			time.Sleep(time.Millisecond)
			return nil
		}, users)
		if err == nil {
			served++
		}
	}
	fmt.Println(served, "of 100 served")
	// Output: 100 of 100 served
}

func ExampleWithFailover() {
	providers := balance.New([]string{"main", "spare"}, balance.WithFailover())
	mail := standard.New("mail", time.Second, resilience.WithPolicies(providers))

	err := resilience.Do(context.Background(), func(ctx context.Context) error {
		fmt.Println("trying", providers.Endpoint(ctx))
		if providers.Endpoint(ctx) == "main" {
			return resilience.Throttled(errors.New("quota used up"), time.Minute)
		}
		return nil
	}, mail)
	fmt.Println(err)
	// Output:
	// trying main
	// trying spare
	// <nil>
}
