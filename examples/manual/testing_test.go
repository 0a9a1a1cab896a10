// Package manual_test holds the code of the manual's pages that belongs to no one package.
package manual_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/standard"
)

func newPipeline() *resilience.Pipeline {
	return standard.New("users", 2*time.Second)
}

func TestHungDependencyOpensTheCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipeline := standard.New("users", 2*time.Second)
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

		for range 10 { // twenty seconds, which pass at once
			_ = resilience.Do(t.Context(), hang, pipeline)
		}
		if err := resilience.Do(t.Context(), hang, pipeline); !errors.Is(err, circuit.ErrOpen) {
			t.Errorf("got %v, want an open circuit", err)
		}
	})
}

// A shop is a user's service, which charges a card at checkout.
type shop struct {
	charge   func(context.Context) error
	payments resilience.Policy
}

func (s shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch err := resilience.Do(r.Context(), s.charge, resilience.NotIdempotent(), s.payments); {
	case errors.Is(err, resilience.ErrOutcomeUnknown):
		w.WriteHeader(http.StatusAccepted) // it may be paid: do not invite a second try
	case err != nil:
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func TestCheckoutDuringAnOutage(t *testing.T) {
	for name, tc := range map[string]struct {
		fault           chaos.Option
		status, charges int
	}{
		"slow":        {chaos.WithLatency(1, time.Second), http.StatusOK, 1},
		"down":        {chaos.WithErrors(1, io.ErrUnexpectedEOF), http.StatusServiceUnavailable, 0},
		"hung":        {chaos.WithHangs(1), http.StatusServiceUnavailable, 0},
		"answer lost": {chaos.WithLostAnswers(1, io.ErrUnexpectedEOF), http.StatusAccepted, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			faults := chaos.New(tc.fault)
			faults.Enable(time.Minute)
			defer faults.Disable()

			charges := 0
			service := shop{
				charge:   func(context.Context) error { charges++; return nil },
				payments: standard.New("payments", 2*time.Second, resilience.WithPolicies(faults)),
			}
			w := httptest.NewRecorder()
			service.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/checkout", nil))
			if w.Code != tc.status || charges != tc.charges {
				t.Errorf("%s: status %d after %d charges", name, w.Code, charges)
			}
		})
	}
}

func Example_lostAnswer() {
	faults := chaos.New(chaos.WithLostAnswers(1, io.ErrUnexpectedEOF))
	faults.Enable(time.Minute)
	defer faults.Disable()
	payments := standard.New("payments", 2*time.Second, resilience.WithPolicies(faults))

	err := resilience.Do(context.Background(), func(context.Context) error { return nil }, payments, resilience.NotIdempotent())
	fmt.Println(errors.Is(err, resilience.ErrOutcomeUnknown))
	// Output: true
}
