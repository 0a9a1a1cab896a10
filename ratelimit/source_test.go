package ratelimit_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/ratelimit"
)

// A remote is a Source that has what the test gives it.
type remote struct {
	mu     sync.Mutex
	tokens int
	delay  time.Duration

	burst  int
	demand ratelimit.Demand
	paused []time.Duration
}

func (r *remote) give(tokens int, nextIn time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tokens, r.delay = tokens, nextIn
}

func (r *remote) Take(_ time.Time, d ratelimit.Demand) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.demand = d; r.tokens < d.Tokens {
		return false
	}
	r.tokens -= d.Tokens
	return true
}

func (r *remote) Delay(time.Time, int) time.Duration        { return r.delay }
func (r *remote) Available(time.Time) int                   { return r.tokens }
func (r *remote) SetRate(_ time.Time, _ float64, burst int) { r.burst = burst }
func (r *remote) Paused(d time.Duration)                    { r.paused = append(r.paused, d) }

func TestCallsWaitWhileASourceFindsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r remote
		l := ratelimit.New(10, 5, ratelimit.WithSource(&r), ratelimit.WithMaxWait(0), ratelimit.WithMaxQueue(0))
		q := newQueue(l)
		q.add(ratelimit.Weigh(t.Context(), 2), 3)
		testkit.Equal(t, "demand", r.demand, ratelimit.Demand{Tokens: 2, Total: 6})
		time.Sleep(30 * ms)
		r.give(4, time.Second)
		l.Wake()
		testkit.Equal(t, "admitted", q.admitted(), []time.Duration{30 * ms, 30 * ms, refused})
	})
}

func TestSourceHearsOfRatesAndOfPausesThatAnswersAskFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := remote{tokens: 1}
		l := ratelimit.New(10, 5, ratelimit.WithSource(&r))
		testkit.Equal(t, "burst", r.burst, 5)
		testkit.Equal(t, "error", l.Reconfigure(10, 7, ratelimit.WithPause(time.Second)), nil)
		testkit.Equal(t, "new burst", r.burst, 7)
		_ = resilience.Do(t.Context(), testkit.Return(comeBackIn(time.Hour)), l)
		l.Pause(time.Minute)
		testkit.Equal(t, "pauses", r.paused, []time.Duration{time.Second})
	})
}

// counting is a Source with a token each second, which counts its estimates.
type counting struct {
	remote
	estimates int
}

func (c *counting) Settle(time.Time, int) {}

func (c *counting) Delay(_ time.Time, tokens int) time.Duration {
	c.estimates++
	return time.Duration(tokens) * time.Second
}

func TestNewsCostsALongQueueLittle(t *testing.T) {
	const n = 2000
	for name, news := range map[string]func(context.Context, *ratelimit.Limiter){
		"pauses":      func(_ context.Context, l *ratelimit.Limiter) { l.Pause(time.Second) },
		"settlements": func(ctx context.Context, l *ratelimit.Limiter) { l.Settle(ctx, 2) },
		"wakings":     func(_ context.Context, l *ratelimit.Limiter) { l.Wake() },
	} {
		synctest.Test(t, func(t *testing.T) {
			source := counting{remote: remote{tokens: n}}
			l := ratelimit.New(1, 1, ratelimit.WithSource(&source), ratelimit.WithMaxWait(time.Hour))
			var answered []context.Context
			var waiting sync.WaitGroup
			for range n {
				answered = append(answered, l.Weigh(t.Context(), 1))
				_ = resilience.Do(answered[len(answered)-1], testkit.Succeed, l)
			}
			for range n {
				waiting.Go(func() { testkit.Matches(t, resilience.Do(t.Context(), testkit.Succeed, l), ratelimit.ErrLimited) })
			}
			synctest.Wait()
			before := source.estimates
			for _, ctx := range answered {
				news(ctx, l)
				time.Sleep(10 * time.Microsecond)
			}
			synctest.Wait()
			if each := (source.estimates - before) / n; each > 10 {
				t.Errorf("%s cost %d estimates each", name, each)
			}

			start := time.Now()
			l.Pause(2 * time.Hour)
			waiting.Wait()
			if took := time.Since(start); took > 20*ms {
				t.Errorf("after %s, hopeless calls waited for %v", name, took)
			}
		})
	}
}

func TestNoCallOutwaitsItsLimitWhenTokensGoElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := remote{delay: 100 * ms} // always
		q := newQueue(ratelimit.New(10, 5, ratelimit.WithSource(&r), ratelimit.WithMaxWait(time.Second)))
		q.add(t.Context(), 1)
		impatient, cancel := context.WithTimeout(t.Context(), 350*ms)
		defer cancel()
		testkit.Matches(t, resilience.Do(impatient, testkit.Succeed, q.policy), ratelimit.ErrLimited)
		testkit.Equal(t, "the second in line waited", time.Since(q.start), 300*ms)
		testkit.Equal(t, "admitted", q.admitted(), []time.Duration{refused})
		testkit.Equal(t, "the first waited", time.Since(q.start), time.Second)
	})
}
