package circuit

import (
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/clock"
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

func TestWaitIsPublishedOnlyWhileOpen(t *testing.T) {
	b := New(WithFailureThreshold(1), WithClock(clock.NewFake(time.Unix(0, 0))))
	testkit.Matches(t, resilience.Do(t.Context(), testkit.Fail, b), testkit.ErrBoom)
	testkit.Equal(t, "open", b.open.left(b.elapsed()), 30*time.Second)
	b.Reset()
	testkit.Equal(t, "reset", b.open.left(b.elapsed()), 0)
}
