package circuit

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
)

func TestChangesDoNotPileUp(t *testing.T) {
	for name, opt := range map[string]Option{"no callback": nil, "a callback": WithOnStateChange(func(_, _ State) {})} {
		b := New(opt)
		b.ForceOpen()
		b.Reset()
		testkit.Equal(t, "changes kept with "+name, len(b.unreported), 0)
	}
}

func oneItem(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) { yield(1, nil) }
}

// It would deadlock if it did.
func TestHealthyBreakerAndRepeatedRejectionsTakeNoLock(t *testing.T) {
	for _, opt := range []Option{nil, WithAdaptive()} {
		synctest.Test(t, func(t *testing.T) {
			b := New(opt)
			locked := func(want error) {
				b.mu.Lock()
				defer b.mu.Unlock()
				testkit.Matches(t, resilience.Do(t.Context(), testkit.Succeed, b), want)
				for _, err := range resilience.Stream(t.Context(), oneItem, b) {
					testkit.Matches(t, err, want)
				}
				p, err := b.Allow()
				testkit.Matches(t, err, want)
				p.Done(resilience.Verdict{Outcome: resilience.Success})
			}
			_ = resilience.Do(t.Context(), testkit.Succeed, b) // a new one has yet to prove healthy
			locked(nil)
			_ = resilience.Do(t.Context(), testkit.Fail, b)
			_ = resilience.Do(t.Context(), testkit.Succeed, b)
			locked(nil)
			b.ForceClosed()
			locked(nil)
			b.Reset()
			b.Trip(time.Second)
			_ = resilience.Do(t.Context(), testkit.Succeed, b)
			locked(ErrOpen)
		})
	}
}
