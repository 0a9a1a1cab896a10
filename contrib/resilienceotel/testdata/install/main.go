// Command install is the program that scripts/try-install builds outside the checkout.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resilienceotel"
)

func main() {
	users, stop, err := resilienceotel.Instrument(resilience.MustNew(resilience.WithName("users"), resilience.WithPolicies(circuit.New())))
	if err != nil {
		log.Fatal(err)
	}
	defer stop()
	name, err := resilience.Execute(context.Background(), func(context.Context) (string, error) { return "Ada", nil }, users)
	if name != "Ada" || err != nil {
		log.Fatalf("got %q, %v", name, err)
	}
	fmt.Println(name)
}
