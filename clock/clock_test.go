package clock_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience/clock"
	"github.com/resilience/resilience/internal/testkit"
)

func TestSleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead, cancel := context.WithCancel(t.Context())
		cancel()
		for _, c := range []clock.Clock{clock.System(), clock.NewFake(time.Time{})} {
			testkit.Matches(t, c.Sleep(t.Context(), 0), nil)
			testkit.Matches(t, c.Sleep(dead, 0), context.Canceled)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			testkit.Matches(t, c.Sleep(ctx, time.Minute), context.DeadlineExceeded)
			cancel()
		}
		start := clock.System().Now()
		testkit.Matches(t, clock.System().Sleep(t.Context(), time.Minute), nil)
		testkit.Equal(t, "slept", time.Since(start), time.Minute)
	})
}

func TestFakeWakesSleepersWhoseTimeHasCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Unix(1000, 0)
		f := clock.NewFake(start)
		var awake atomic.Int64
		for _, d := range []time.Duration{time.Second, time.Minute} {
			time.AfterFunc(d, func() {
				testkit.Matches(t, f.Sleep(t.Context(), d), nil)
				awake.Add(1)
			})
		}
		testkit.Matches(t, f.WaitForSleepers(t.Context(), 2), nil)
		for i, step := range []time.Duration{time.Second - 1, 1, 59 * time.Second} {
			f.Advance(step)
			synctest.Wait()
			testkit.Equal(t, "awake", awake.Load(), int64(i))
		}
		testkit.Equal(t, "now", f.Now(), start.Add(time.Minute))
	})
}

func TestCancelledSleeperIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := clock.NewFake(time.Time{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_ = f.Sleep(ctx, time.Hour)
		testkit.Matches(t, f.WaitForSleepers(ctx, 1), context.DeadlineExceeded)
	})
}
