package ratelimit_test

import (
	"context"
	"fmt"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/ratelimit"
)

func comeBackIn(d time.Duration) error { return resilience.RetryAfter(testkit.ErrBoom, d) }

func TestRetryAfterPausesEveryCall(t *testing.T) {
	for name, tt := range map[string]struct {
		option       ratelimit.Option
		after, pause time.Duration
	}{
		"as long as asked":       {ratelimit.WithPause(time.Minute), 5 * time.Second, 5 * time.Second},
		"up to the limit":        {ratelimit.WithPause(time.Minute), 24 * time.Hour, time.Minute},
		"not without the option": {nil, time.Minute, 0},
		"not without a time":     {ratelimit.WithPause(time.Minute), 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := ratelimit.New(100, 100, tt.option, ratelimit.WithMaxWait(0))
				_ = resilience.Do(t.Context(), testkit.Return(comeBackIn(tt.after)), l)
				if tt.pause > 0 {
					time.Sleep(tt.pause - 1)
					for range 40 {
						testkit.Matches(t, resilience.Do(t.Context(), testkit.Fail, l), ratelimit.ErrLimited)
					}
					time.Sleep(time.Nanosecond)
				}
				testkit.Equal(t, "afterwards", resilience.Do(t.Context(), testkit.Succeed, l), nil)
			})
		})
	}
}

func TestPauseIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rec testkit.Recorder
		l := ratelimit.New(10, 5, ratelimit.WithPause(time.Minute), ratelimit.WithMaxWait(time.Second))
		p := rec.Around(l)
		_ = resilience.Do(t.Context(), testkit.Return(comeBackIn(3*time.Second)), p)
		testkit.Equal(t, "message", resilience.Do(t.Context(), testkit.Fail, p).Error(), "ratelimit: limited, paused, next token in 3s")
		testkit.Equal(t, "status", l.Status(), resilience.Status{Busy: true, Degraded: true})
		testkit.Equal(t, "description", fmt.Sprint(l.Describe()),
			"{ratelimit [per_second=10 burst=5 max_queue=10000 max_wait=1s pause=1m0s] [paused_for=3s]}")
		l.Pause(4 * time.Second) // only extends it
		time.Sleep(4 * time.Second)
		l.Pause(0)
		l.Pause(time.Second)
		testkit.Equal(t, "events", rec.Lines(), []string{
			"WARN ratelimit.paused retry_after=3s",
			"WARN ratelimit.rejected per_second=10 burst=5 retry_after=3s reason=paused",
			"WARN ratelimit.paused retry_after=1s",
		})
	})
}

func TestPauseHoldsWaitersAndRejectsThoseThatCannotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New(10, 1)
		q := newQueue(l)
		q.add(t.Context(), 5)
		l.Pause(850 * ms)
		l.Pause(ms) // does not shorten it
		synctest.Wait()
		testkit.Equal(t, "still waiting", l.Gauges()[1].Value, 2)
		testkit.Equal(t, "admitted", q.admitted(), []time.Duration{0, 850 * ms, 950 * ms, refused, refused})
	})
}

func TestStreamThatBreaksWithRetryAfterPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New(10, 5, ratelimit.WithPause(time.Minute))
		items := func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) { _ = yield(1, nil) && yield(0, comeBackIn(3*time.Second)) }
		}
		var last error
		for _, err := range resilience.Stream(t.Context(), items, l) {
			last = err
		}
		testkit.Matches(t, last, testkit.ErrBoom)
		testkit.Equal(t, "message", resilience.Do(t.Context(), testkit.Fail, l).Error(), "ratelimit: limited, paused, next token in 3s")
	})
}
