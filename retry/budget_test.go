package retry_test

import (
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
)

// retries makes one call that always fails, and returns how often it was retried.
func retries(t *testing.T, p *retry.Retry) int {
	runs := 0
	_ = resilience.Do(t.Context(), script(&runs, errBoom), p)
	return runs - 1
}

func TestBudgetHoldsAnOutageNearItsRatio(t *testing.T) {
	fake := clock.NewFake(time.Time{})
	p := retry.New(every(0), retry.WithClock(fake))
	const calls = 500 * 60
	total := 0
	for range calls {
		total += retries(t, p)
		fake.Advance(time.Second / 500)
	}
	// A fifth of the calls, and 10 a second.
	if perCall := 1 + float64(total)/calls; perCall < 1.21 || perCall > 1.23 {
		t.Errorf("%.3f attempts a call, want about 1.22", perCall)
	}
}

func TestBudgetCountsOnlyItsWindow(t *testing.T) {
	for _, tc := range []struct {
		name      string
		successes int
		idle      time.Duration
		want      int
	}{
		{"quiet", 0, 0, 20},
		{"exact", 99, 0, 20 + 29},
		{"busy", 9999, 0, 20 + 2900},
		{"still in the window", 9999, 10*time.Second - 1, 20 + 2900},
		{"expired", 9999, 10 * time.Second, 20},
		{"the clock stepped back", 9999, -time.Hour, 20 + 2900},
	} {
		t.Run(tc.name, func(t *testing.T) {
			fake := clock.NewFake(time.Unix(0, 0))
			shared := []retry.Option{
				retry.WithBudget(retry.NewBudget(0.29, 2, 10*time.Second)), retry.WithUnlimitedAttempts(), every(0), retry.WithClock(fake),
			}
			earner, spender := retry.New(shared...), retry.New(shared...)
			for range tc.successes {
				_ = resilience.Do(t.Context(), testkit.Succeed, earner)
			}
			fake.Advance(tc.idle)
			testkit.Equal(t, "retries", retries(t, spender), tc.want)
			testkit.Equal(t, "retries once spent", retries(t, earner), 0)
			fake.Advance(10 * time.Second)
			testkit.Equal(t, "retries a window later", retries(t, earner), 20)
		})
	}
}

func TestBudgetForgetsALongHealthyPast(t *testing.T) {
	fake := clock.NewFake(time.Time{})
	p := retry.New(retry.WithBudget(retry.NewBudget(0.1, 0, 10*time.Second)), retry.WithUnlimitedAttempts(), every(0), retry.WithClock(fake))
	for range 60_000 {
		fake.Advance(time.Millisecond)
		_ = resilience.Do(t.Context(), testkit.Succeed, p)
	}
	if got := retries(t, p); got < 890 || got > 1000 {
		t.Errorf("%d retries, want a tenth of the calls of the last 9 to 10 seconds", got)
	}
}
