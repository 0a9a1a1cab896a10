package standard_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/ratelimit"
	"github.com/resilience/resilience/standard"
)

func TestPoliciesAreInTheSpecifiedOrder(t *testing.T) {
	p := standard.New("users", time.Second, nil, resilience.WithPolicies(ratelimit.New(1, 1)))
	var kinds []string
	for _, policy := range p.Policies() {
		d := policy.(resilience.Describer).Describe()
		if strings.Contains(fmt.Sprint(d.Settings), "adaptive=true") {
			d.Kind += " (adaptive)"
		}
		kinds = append(kinds, d.Kind)
	}
	testkit.Equal(t, "name", p.Name(), "users")
	testkit.Equal(t, "policies", kinds, []string{"timeout", "circuit (adaptive)", "bulkhead (adaptive)", "retry", "ratelimit"})
}

func TestBreakerCountsOneResultForEachExhaustedRetrySequence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, runs := standard.New("users", time.Minute), 0
		_ = resilience.Do(t.Context(), func(context.Context) error { runs++; return testkit.ErrBoom }, p)
		testkit.Equal(t, "attempts", runs, 3)
		testkit.Equal(t, "failures", p.Policies()[1].(*circuit.Breaker).Snapshot().ConsecutiveFailures, 1)
	})
}

func TestBadArgumentPanics(t *testing.T) {
	value, _ := testkit.Panic(func() { standard.New("users", 0) })
	if got := fmt.Sprint(value); !strings.Contains(got, "timeout: New") {
		t.Errorf("panicked with %q", got)
	}
}
