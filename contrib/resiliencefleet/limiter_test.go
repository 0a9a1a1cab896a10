package resiliencefleet_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/contrib/resiliencefleet"
	"github.com/resilience/resilience/ratelimit"
)

func (w *world) limiters(n int, perSecond float64, burst int, opts ...ratelimit.Option) (all []*resiliencefleet.Limiter) {
	for _, f := range w.join(n) {
		all = append(all, f.RateLimit("api", perSecond, burst, opts...))
	}
	return all
}

func (w *world) offerAll(limiters []*resiliencefleet.Limiter, each float64, length time.Duration) *load {
	l := newLoad()
	for _, limiter := range limiters {
		l.offer(w.Context(), limiter, each, length, succeed)
	}
	return l
}

// withinQuota checks the bound from the start, where lateness only lowers the count,
// and over every stretch of time, where it can bunch calls together.
func (w *world) withinQuota(l *load, perSecond, burst, grace float64) {
	w.Helper()
	figure(w, "largest burst", l.burst(perSecond), 0, burst+grace+2*perSecond*w.late().Seconds())
	for i, at := range l.ran {
		if float64(i+1) > burst+perSecond*at.Seconds() {
			w.Errorf("%d calls in the first %v", i+1, at)
			return
		}
	}
}

func TestOverloadedFleetUsesItsQuotaAndNoMore(t *testing.T) {
	cases := map[string]func(*world){}
	for name, option := range map[string]ratelimit.Option{"calls wait": nil, "calls do not wait": ratelimit.WithMaxWait(0)} {
		cases[name] = func(w *world) {
			limiters := w.limiters(10, 2000, 400, option)
			before := w.commands.Load()
			l := w.offerAll(limiters, 400, 3*time.Second).wait()
			figure(w, "share of the quota", float64(l.between(500*ms, 3*time.Second))/5000, 0.95, 1.08)
			figure(w, "commands an admitted call", float64(w.commands.Load()-before)/float64(len(l.ran)), 0, 0.25)
			w.withinQuota(l, 2000, 400, 0)
		}
	}
	bothEach(t, cases)
}

func TestUnevenLoadIsNotRejected(t *testing.T) {
	both(t, func(w *world) {
		limiters := w.limiters(10, 2000, 400)
		l := w.offerAll(limiters[1:], 20, 3*time.Second)
		l.offer(w.Context(), limiters[0], 1620, 3*time.Second, succeed)
		figure(w, "share rejected", l.wait().rejectedShare(), 0, 0)
		within(w, "longest wait", l.slowest, 100*ms)
		w.withinQuota(l, 2000, 400, 0)
	})
}

func TestSmallQuotaIsKeptToTheToken(t *testing.T) {
	both(t, func(w *world) {
		l := w.offerAll(w.limiters(10, 5, 1), 5, 8*time.Second).wait()
		figure(w, "calls in 8s", l.between(0, 8*time.Second), 39, 41)
		w.withinQuota(l, 5, 1, 0.1)
	})
}

func TestSlowStoreKeepsTheBound(t *testing.T) {
	virtual(t, func(w *world) {
		limiters := w.limiters(4, 500, 100)
		w.latency.Store(int64(20 * ms))
		l := w.offerAll(limiters, 250, 4*time.Second).wait()
		figure(w, "share of the quota", float64(l.between(time.Second, 4*time.Second))/1500, 0.9, 1.07)
		figure(w, "largest burst", l.burst(500), 0, 100)
	})
}

func TestBurstAfterALullKeepsTheBound(t *testing.T) {
	virtual(t, func(w *world) {
		limiters := w.limiters(5, 200, 40, ratelimit.WithMaxWait(0))
		l := newLoad()
		for lull := time.Duration(0); lull <= 100*ms; lull += 20 * ms {
			for _, limiter := range limiters {
				l.offer(w.Context(), limiter, 30, time.Since(l.start)+400*ms, succeed)
			}
			time.Sleep(400*ms + lull) // leases of every age are out
			for i := range 200 {
				l.wg.Go(func() { l.call(w.Context(), limiters[i%5], succeed) })
			}
			time.Sleep(100*ms - lull)
		}
		figure(w, "largest burst", l.wait().burst(200), 20, 40)
	})
}

func TestRetryAfterPausesTheFleet(t *testing.T) {
	both(t, func(w *world) {
		limiters := w.limiters(10, 2000, 400, ratelimit.WithPause(2*time.Second), ratelimit.WithMaxWait(0))
		l := w.offerAll(limiters[1:9], 100, 3*time.Second)
		time.Sleep(300 * ms)
		w.until("a call gets its answer", func() bool {
			return errors.Is(resilience.Do(w.Context(), tooManyRequests(time.Hour), limiters[0]), errBoom)
		})
		at := time.Since(l.start)
		within(w, "an idle member pauses in", w.until("an idle member pauses", func() bool {
			return state(limiters[9], "paused_for") != nil || time.Since(l.start) > at+2*time.Second
		}), 300*ms)
		last := l.wait().between(0, at+1900*ms)
		within(w, "the last call went after", l.ran[last-1]-at, 150*ms)
		figure(w, "calls after the limit", len(l.ran)-last, 300, 1000)
	})
}

func TestPauseReachesNewcomersAndIsReported(t *testing.T) {
	virtual(t, func(w *world) {
		limiters := w.limiters(2, 10, 5, ratelimit.WithPause(time.Minute))
		var rec recorder
		other := rec.around(limiters[1])
		_ = resilience.Do(w.Context(), tooManyRequests(10*time.Second), limiters[0])
		time.Sleep(time.Second)
		newcomer := w.join(1)[0].RateLimit("api", 10, 5)
		for _, p := range []resilience.Policy{other, newcomer} {
			limited, _ := errors.AsType[*ratelimit.LimitedError](resilience.Do(w.Context(), succeed, p))
			wait, _ := limited.RetryAfter()
			figure(w, "come back in", wait, 8500*ms, 9*time.Second)
		}
		equal(w, "events", rec.names(), []string{ratelimit.EventPaused, ratelimit.EventRejected})
	})
}

func TestRehearsedRetryAfterPausesOnlyItsOwnProcess(t *testing.T) {
	virtual(t, func(w *world) {
		limiters := w.limiters(2, 10, 5, ratelimit.WithPause(time.Minute))
		injector := chaos.New(chaos.WithErrors(1, resilience.RetryAfter(errBoom, time.Minute)))
		injector.Enable(time.Minute)
		defer injector.Disable()
		_ = resilience.Do(w.Context(), succeed, limiters[0], injector)
		time.Sleep(time.Second)
		equal(w, "paused here", state(limiters[0], "paused_for") != nil, true)
		equal(w, "elsewhere", resilience.Do(w.Context(), succeed, limiters[1]), nil)
	})
}

func TestAnyWeightUpToTheBurstIsGranted(t *testing.T) {
	virtual(t, func(w *world) {
		l := w.limiters(3, 1000, 200, ratelimit.WithMaxWait(0))[0]
		for _, tokens := range []int{0, 1, 99, 100, 101, 200} {
			equal(w, fmt.Sprint("weight ", tokens), resilience.Do(ratelimit.Weigh(w.Context(), tokens), succeed, l), nil)
			time.Sleep(400 * ms)
		}
		equal(w, "too heavy", errors.Is(resilience.Do(ratelimit.Weigh(w.Context(), 201), succeed, l), ratelimit.ErrTooHeavy), true)

		w.killed.Store(true)
		time.Sleep(time.Second)
		equal(w, "with the store down", resilience.Do(ratelimit.Weigh(w.Context(), 200), succeed, l), nil)
	})
}

func TestMixedWeightsUseTheQuota(t *testing.T) {
	virtual(t, func(w *world) {
		limiters, weights := w.limiters(3, 2000, 400), []int{1, 7, 45, 300}
		var loads []*load
		for _, tokens := range weights {
			l := newLoad()
			l.seeds = uint64(100 * tokens)
			for _, limiter := range limiters {
				l.offer(ratelimit.Weigh(w.Context(), tokens), limiter, 400/float64(tokens), 5*time.Second, succeed)
			}
			loads = append(loads, l)
		}
		used := 0
		for i, l := range loads {
			used += weights[i] * l.wait().between(0, 5*time.Second)
			figure(w, fmt.Sprint("calls of weight ", weights[i]), len(l.ran), 1, math.MaxInt)
		}
		figure(w, "tokens used", used, 9300, 10_400)
	})
}

func TestErrorsEventsAndGaugesAreTheLocalLimiters(t *testing.T) {
	virtual(t, func(w *world) {
		shared := w.limiters(1, 4, 2, ratelimit.WithMaxWait(0))[0]
		w.latency.Store(0)
		time.Sleep(ms)
		story := func(l interface {
			resilience.Policy
			resilience.GaugeReporter
			resilience.StatusReporter
			resilience.Describer
		}) (lines []string) {
			var rec recorder
			p := rec.around(l)
			for _, pause := range []time.Duration{0, 0, 100 * ms, 150 * ms, time.Second, 0} {
				lines = append(lines, fmt.Sprint(l.Gauges(), l.Status(), l.Describe().Settings))
				err := resilience.Do(w.Context(), succeed, p)
				lines = append(lines, fmt.Sprintf("%T %v %v", err, err, errors.Is(err, resilience.ErrShed)))
				time.Sleep(pause)
			}
			return append(lines, fmt.Sprint(rec.all()))
		}
		equal(w, "what a user sees", story(shared), story(ratelimit.New(4, 2, ratelimit.WithMaxWait(0))))
	})
}

func TestCancelledWaiterGetsItsContextsError(t *testing.T) {
	virtual(t, func(w *world) {
		l := w.limiters(1, 10, 1)[0]
		w.freeze()
		ctx, cancel := context.WithCancel(w.Context())
		time.AfterFunc(10*ms, cancel)
		start := time.Now()
		equal(w, "cancelled", errors.Is(resilience.Do(ctx, succeed, l), context.Canceled), true)
		equal(w, "after", time.Since(start), 10*ms)
	})
}

func TestMembersWithDifferentSettingsDoNoHarm(t *testing.T) {
	virtual(t, func(w *world) {
		fleets := w.join(2)
		slow, fast := fleets[0].RateLimit("api", 1.0/3600, 1), fleets[1].RateLimit("api", 200, 50)
		l := newLoad()
		l.offer(w.Context(), slow, 50, 4*time.Second, succeed)
		l.offer(w.Context(), fast, 400, 4*time.Second, succeed)
		figure(w, "calls in 4s", l.wait().between(0, 4*time.Second), 760, 850)

		equal(w, "Reconfigure", slow.Reconfigure(200, 50), nil)
		l = w.offerAll([]*resiliencefleet.Limiter{slow}, 100, 2*time.Second).wait()
		equal(w, "rejected once the deploy is over", l.rejected, 0)
	})
}

func TestExtremeQuotas(t *testing.T) {
	both(t, func(w *world) {
		f := w.join(1)[0]
		vast, tiny := f.RateLimit("vast", math.MaxFloat64, math.MaxInt), f.RateLimit("tiny", math.SmallestNonzeroFloat64, 1)
		l := newLoad()
		for range 3 {
			l.call(w.Context(), vast, succeed)
			l.call(w.Context(), tiny, succeed)
		}
		figure(w, "rejected", l.rejected, 2, 2)
		w.until("both use the store", func() bool {
			_, _ = resilience.Do(w.Context(), succeed, vast), resilience.Do(w.Context(), succeed, tiny)
			return state(vast, "store_reachable") == true && state(tiny, "store_reachable") == true
		})
	})
}
