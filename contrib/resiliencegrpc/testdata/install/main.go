// Command install is the program that scripts/try-install builds outside the checkout.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencegrpc"
)

func main() {
	breaker := circuit.New()
	breaker.ForceOpen()
	guard, err := resiliencegrpc.New(breaker)
	if err != nil {
		log.Fatal(err)
	}
	handler := func(context.Context, any) (any, error) { return nil, nil }
	_, err = guard.UnaryServer(context.Background(), nil, &grpc.UnaryServerInfo{FullMethod: "/users.Users/Get"}, handler)
	if !errors.Is(err, circuit.ErrOpen) {
		log.Fatalf("an open circuit gave %v", err)
	}
	fmt.Println(status.Code(err))
}
