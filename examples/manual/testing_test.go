// Package manual_test holds the code of the manual's pages that belongs to no one package.
package manual_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/timeout"
)

func newPipeline() *resilience.Pipeline {
	return resilience.MustNew(resilience.WithPolicies(timeout.New(2*time.Second), circuit.New(), retry.New()))
}

func TestHungDependencyOpensTheCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipeline := newPipeline()
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

		for range 5 { // ten seconds, which pass at once
			_ = resilience.Do(t.Context(), hang, pipeline)
		}
		if err := resilience.Do(t.Context(), hang, pipeline); !errors.Is(err, circuit.ErrOpen) {
			t.Errorf("got %v, want an open circuit", err)
		}
	})
}
