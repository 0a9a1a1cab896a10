package batch_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/batch"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/fallback"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/standard"
)

// downFor is a dependency that fails from 0.25s after now, for d.
func downFor(d time.Duration) func(context.Context, int, int) error {
	from := time.Now().Add(250 * time.Millisecond)
	return func(ctx context.Context, item, run int) error {
		if since := time.Since(from); 0 <= since && since < d {
			return errBoom
		}
		return work(ctx, item, run)
	}
}

func TestConcurrencyDoublesEachRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := job{items: 4 + 8 + 16 + 32, fn: work}
		j.mustRun(t)
		testkit.Equal(t, "time", j.took, 400*time.Millisecond)
	})
}

func TestAnOutageCosts(t *testing.T) {
	bubble(t, "no reads", func(t *testing.T) {
		j := job{items: 500, fn: downFor(time.Minute), policy: usual()}
		j.mustRun(t)
		testkit.Equal(t, "failed", j.failed(), 0)
	})
	bubble(t, "no reads when the input has ended", func(t *testing.T) {
		j := job{items: 60, fn: downFor(30 * time.Second), policy: usual()}
		j.mustRun(t)
		testkit.Equal(t, "failed", j.failed(), 0)
	})
	bubble(t, "few writes", func(t *testing.T) {
		j := job{items: 1000, fn: downFor(30 * time.Second), policy: resilience.NotIdempotent()}
		j.mustRun(t)
		if j.failed() > 70 {
			t.Errorf("%d failed", j.failed())
		}
	})
	bubble(t, "few of the writes that were waiting", func(t *testing.T) {
		// Every other item is refused until the outage starts, when only those are left.
		down := time.Now().Add(2 * time.Minute)
		j := job{items: 201, policy: resilience.NotIdempotent(), fn: func(ctx context.Context, item, run int) error {
			switch since := time.Since(down); {
			case since < 0 && item%2 == 1 && item > 20:
				return resilience.Throttled(errBoom, 0)
			case 0 <= since && since < 30*time.Second:
				return errBoom
			}
			return nil
		}}
		j.mustRun(t)
		if j.failed() > 50 {
			t.Errorf("%d failed", j.failed())
		}
	})
	bubble(t, "few values to a fallback, and no stall", func(t *testing.T) {
		spared := 0
		j := job{items: 1000, fn: downFor(30 * time.Second), opts: []batch.Option{batch.WithPatience(10 * time.Second)}}
		j.policy = pipeline(fallback.New(func(context.Context, error) (int, error) {
			j.mu.Lock()
			defer j.mu.Unlock()
			spared++
			return 0, nil
		}), usual())
		j.mustRun(t)
		if j.failed() > 0 || spared > 200 {
			t.Errorf("%d failed, and %d fell back", j.failed(), spared)
		}
	})
}

func TestBadItemsHoldUpNoOthers(t *testing.T) {
	failing := func(bad func(item int) bool, err error) func(context.Context, int, int) error {
		return func(ctx context.Context, item, run int) error {
			if _ = work(ctx, item, run); bad(item) {
				return err
			}
			return nil
		}
	}
	bubble(t, "when they are all that is left", func(t *testing.T) {
		j := job{items: 600, policy: usual(), fn: failing(func(item int) bool { return item%10 == 0 }, errBoom)}
		j.mustRun(t)
		if j.failed() != 60 || j.took > 15*time.Second {
			t.Errorf("%d failed in %v", j.failed(), j.took)
		}
		for item := 0; item < j.items; item += 10 {
			testkit.Matches(t, j.results[item], errBoom)
			testkit.MatchesNone(t, j.results[item], circuit.ErrOpen)
		}
	})
	bubble(t, "when they hang", func(t *testing.T) {
		j := job{items: 5000, policy: usual(), fn: func(ctx context.Context, item, run int) error {
			if item%15 == 0 {
				return testkit.Hang(ctx)
			}
			return work(ctx, item, run)
		}}
		if j.mustRun(t); j.failed() != 334 || j.took > 2*time.Minute {
			t.Errorf("%d failed in %v", j.failed(), j.took)
		}
	})
	bubble(t, "when they come in a run", func(t *testing.T) {
		j := job{items: 100, policy: usual(), fn: failing(func(item int) bool { return item < 20 }, errBoom)}
		j.mustRun(t)
		testkit.Equal(t, "failed", j.failed(), 20)
	})
	bubble(t, "when they are expected", func(t *testing.T) {
		j := job{items: 1000, policy: usual(), fn: failing(func(int) bool { return true }, resilience.Expected(errBoom))}
		j.mustRun(t)
		if j.took > 2*time.Second {
			t.Errorf("took %v", j.took)
		}
	})
	bubble(t, "when they are always refused", func(t *testing.T) {
		j := job{items: 100, fn: failing(func(item int) bool { return item < 4 }, resilience.Throttled(errBoom, time.Second))}
		if err := j.run(t.Context(), t); !errors.Is(err, batch.ErrStalled) || j.taken != 100 || j.failed() != 4 {
			t.Errorf("%d of %d failed: %v", j.failed(), j.taken, err)
		}
	})
}

func TestEventsExplainAWait(t *testing.T) {
	events := func(t *testing.T, outage time.Duration) (names, lines []string) {
		t.Helper()
		var seen testkit.Recorder
		j := job{items: 200, fn: downFor(outage), policy: standard.New("test", 2*time.Second, resilience.WithObserver(&seen))}
		_ = j.run(t.Context(), t)
		other := func(s string) bool { return !strings.Contains(s, "batch.") }
		return slices.DeleteFunc(seen.Names(), other), slices.DeleteFunc(seen.Lines(), other)
	}
	bubble(t, "none when all is well", func(t *testing.T) {
		names, _ := events(t, 0)
		testkit.Equal(t, "events", len(names), 0)
	})
	bubble(t, "an outage", func(t *testing.T) {
		names, lines := events(t, 5*time.Second)
		testkit.Equal(t, "events", names, []string{batch.EventWaiting, batch.EventPaused, batch.EventResumed})
		for i, want := range []string{"INFO batch.waiting wait=2s done=", "WARN batch.paused silence=", "INFO batch.resumed done="} {
			if !strings.HasPrefix(lines[i], want) || !strings.Contains(lines[i], " in_hand=") || !strings.Contains(lines[i], " limit=") {
				t.Errorf("got %q, want %q", lines[i], want)
			}
		}
	})
	bubble(t, "a stall", func(t *testing.T) {
		names, _ := events(t, time.Hour)
		if len(names) < 20 || len(names) > 62 || names[len(names)-1] != batch.EventStalled {
			t.Errorf("got %v", names)
		}
	})
}
