package keyed_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/timeout"
)

func Example() {
	ctx := context.Background()
	hosts := keyed.New(func(string) resilience.Policy {
		return circuit.New(circuit.WithFailureThreshold(1))
	})
	for _, host := range []string{"down.example", "down.example", "up.example"} {
		err := resilience.Do(ctx, func(context.Context) error {
			if host == "down.example" {
				return errors.New("connection refused")
			}
			return nil
		}, hosts.For(host))
		fmt.Println(host, "failed:", err != nil, "rejected:", errors.Is(err, circuit.ErrOpen))
	}

	breakers := maps.Collect(hosts.All())
	for _, host := range slices.Sorted(maps.Keys(breakers)) {
		fmt.Println(host, "is", breakers[host].(*circuit.Breaker).State())
	}
	// Output:
	// down.example failed: true rejected: false
	// down.example failed: true rejected: true
	// up.example failed: false rejected: false
	// down.example is open
	// up.example is closed
}

func ExampleSet_WithKey() {
	tenants := keyed.New(func(string) resilience.Policy {
		return ratelimit.New(1.0/3600, 1) // one export an hour
	})
	exports := resilience.MustNew(resilience.WithPolicies(timeout.New(time.Minute), tenants))

	for _, tenant := range []string{"acme", "acme", "globex"} {
		ctx := tenants.WithKey(context.Background(), tenant)
		err := resilience.Do(ctx, func(context.Context) error { return nil }, exports)
		fmt.Println(tenant, "limited:", errors.Is(err, ratelimit.ErrLimited))
	}
	// Output:
	// acme limited: false
	// acme limited: true
	// globex limited: false
}
