package retry_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
)

// afterSuccesses returns a policy that earns one retry a call over 10s, and has
// made n calls.
func afterSuccesses(t *testing.T, n int, c clock.Clock) *retry.Retry {
	p := retry.New(retry.WithBudget(retry.NewBudget(1, 0, 10*time.Second)), retry.WithUnlimitedAttempts(), every(0), retry.WithClock(c))
	for range n {
		_ = resilience.Do(t.Context(), testkit.Succeed, p)
	}
	return p
}

func TestQuietBudgetBooksEachCallWhenItIsMade(t *testing.T) {
	for _, successes := range []int{1, 2, 3, 63} {
		for idle, want := range map[time.Duration]int{10*time.Second - 1: successes + 1, 10 * time.Second: 1} {
			fake := clock.NewFake(time.Unix(0, 0))
			p := afterSuccesses(t, successes, fake)
			fake.Advance(idle)
			testkit.Equal(t, fmt.Sprintf("retries %v after %d calls", idle, successes), retries(t, p), want)
		}
	}
}

func TestBusyBudgetSeldomReadsTheClock(t *testing.T) {
	c := &testkit.CountingClock{Clock: clock.NewFake(time.Unix(0, 0))}
	afterSuccesses(t, 10_000, c)
	if c.Readings > 1000 {
		t.Errorf("%d readings in 10,000 calls, want at most a tenth", c.Readings)
	}
}
