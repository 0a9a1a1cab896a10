package resiliencefleet_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencefleet"
	"github.com/resilience/resilience/ratelimit"
)

// These outages are staged in the client. integration/fleet does them to a process.
var outages = map[string]func(*world){
	"killed":          func(w *world) { w.killed.Store(true) },
	"frozen":          (*world).freeze,
	"restarted empty": func(w *world) { w.killed.Store(true); w.wipe() },
}

func TestNoCallFailsForTheStore(t *testing.T) {
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				var rec recorder
				l := newLoad()
				for _, f := range w.join(5, resiliencefleet.WithObserver(&rec)) {
					p := resilience.MustNew(resilience.WithPolicies(f.Breaker("api"), f.RateLimit("api", 500, 100)))
					l.offer(w.Context(), p, 50, 6*time.Second, succeed)
				}
				time.Sleep(time.Second)
				begin(w)
				time.Sleep(3 * time.Second)
				w.restore()
				equal(w, "rejected", l.wait().rejected, 0)
				figure(w, "longest wait", l.slowest, 0, 251*ms)
				equal(w, "events", strings.Join(rec.names(), " ")+" ",
					strings.Repeat(resiliencefleet.EventStoreLost+" ", 5)+strings.Repeat(resiliencefleet.EventStoreRegained+" ", 5))
			})
		})
	}
}

func TestFrozenStoreCostsOneWait(t *testing.T) {
	virtual(t, func(w *world) {
		limiter := w.limiters(1, 100, 10)[0]
		w.freeze()
		var waits []time.Duration
		for range 20 {
			start := time.Now()
			equal(w, "error", resilience.Do(w.Context(), succeed, limiter), nil)
			if wait := time.Since(start); wait > 0 {
				waits = append(waits, wait)
			}
			time.Sleep(200 * ms)
		}
		equal(w, "waits", waits, []time.Duration{250 * ms})
		equal(w, "reachable", state(limiter, "store_reachable"), any(false))
	})
}

func TestEachMemberKeepsToItsShare(t *testing.T) {
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				limiters := w.limiters(5, 500, 100)
				all, first := newLoad(), newLoad()
				for _, limiter := range limiters[1:] {
					all.offer(w.Context(), limiter, 200, 6*time.Second, succeed)
				}
				counted := resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
					first.call(ctx, circuit.New(), succeed)
					return next.Run(ctx)
				})
				all.offer(w.Context(), resilience.MustNew(resilience.WithPolicies(limiters[0], counted)), 600, 6*time.Second, succeed)
				time.Sleep(time.Second)
				begin(w)
				time.Sleep(3 * time.Second)
				w.restore()
				figure(w, "largest burst", all.wait().burst(500), 0, 2*100)
				figure(w, "the busiest member's calls in 2s", first.between(2*time.Second, 4*time.Second), 198, 202)
				figure(w, "all calls in the second after", all.between(5*time.Second, 6*time.Second), 475, 600)
			})
		})
	}
}

func TestShareOutlastsALongOutageAndAnEmptyStore(t *testing.T) {
	virtual(t, func(w *world) {
		fleets := w.join(4)
		limiter := fleets[0].RateLimit("api", 100, 10)
		outages["restarted empty"](w)
		for _, f := range fleets[1:] {
			f.Close()
		}
		time.Sleep(2 * time.Minute)
		w.restore()
		time.Sleep(29 * time.Second)
		equal(w, "members", state(limiter, "members"), any(int64(4)))
		time.Sleep(8 * time.Second)
		equal(w, "members in the end", state(limiter, "members"), any(int64(1)))
	})
}

func TestBehavioursWithTheStoreDown(t *testing.T) {
	for name, tt := range map[string]struct {
		option      resiliencefleet.Option
		least, most int
		available   int64
	}{
		"never reached, so the whole quota": {nil, 190, 210, 10},
		"an expected size":                  {resiliencefleet.WithExpectedMembers(4), 45, 53, 2},
		"AllowAll":                          {resiliencefleet.WithStoreDown(resiliencefleet.AllowAll), 900, 1100, 10},
		"RejectAll":                         {resiliencefleet.WithStoreDown(resiliencefleet.RejectAll), 0, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				w.killed.Store(true)
				f := w.start(w.namespace, tt.option)
				twins := []*resiliencefleet.Limiter{f.RateLimit("api", 100, 10), f.RateLimit("api", 100, 10)}
				l := w.offerAll(twins, 250, 2*time.Second).wait()
				figure(w, "calls in 2s", l.between(0, 2*time.Second), tt.least, tt.most)
				time.Sleep(time.Second)
				equal(w, "available", twins[0].Gauges()[0].Value, tt.available)
				w.restore()
				time.Sleep(time.Second)
				equal(w, "afterwards", w.offerAll(twins, 25, time.Second).wait().rejected, 0)
			})
		})
	}
}

func TestPatientCallUnderRejectAll(t *testing.T) {
	virtual(t, func(w *world) {
		f := w.join(1, resiliencefleet.WithStoreDown(resiliencefleet.RejectAll))[0]
		limiter := f.RateLimit("api", 100, 10, ratelimit.WithMaxWait(12*time.Second))
		w.killed.Store(true)
		l := newLoad()
		l.call(w.Context(), limiter, succeed)
		equal(w, "rejected", l.rejected, 1)
		figure(w, "after", l.slowest, 5*time.Second, 12*time.Second)

		time.AfterFunc(3*time.Second, w.restore)
		equal(w, "when the store comes back in time", resilience.Do(w.Context(), succeed, limiter), nil)
	})
}

func TestOneQuotaOutOfReach(t *testing.T) {
	virtual(t, func(w *world) {
		f := w.join(2)[0]
		lost, fine := f.RateLimit("lost", 100, 10), f.RateLimit("fine", 100, 10)
		var rec recorder
		defer runtime.KeepAlive(rec.around(lost))
		w.refuse.Store(new(func(cmd redis.Cmder) error {
			if strings.Contains(fmt.Sprint(cmd.Args()), ":lost}") {
				time.Sleep(time.Second)
				return errBoom
			}
			return nil
		}))
		run := func(limiter *resiliencefleet.Limiter) int {
			return w.offerAll([]*resiliencefleet.Limiter{limiter}, 200, 3*time.Second).wait().between(time.Second, 3*time.Second)
		}
		figure(w, "calls on its share", run(lost), 98, 102)
		figure(w, "calls on another quota", run(fine), 190, 210)
		equal(w, "reachable", []any{state(lost, "store_reachable"), state(fine, "store_reachable")}, []any{false, true})
		w.refuse.Store(nil)
		figure(w, "calls afterwards", run(lost), 190, 210)
		equal(w, "events", rec.names(), []string{resiliencefleet.EventStoreLost, resiliencefleet.EventStoreRegained})
	})
}

func TestHoldsLapseWithTheStore(t *testing.T) {
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				fleets := w.join(3)
				bs, forced := breakersOf(fleets), fleets[2].Breaker("forced")
				bs[:2].open(w.Context())
				equal(w, "error", forced.ForceOpenFor(time.Hour), nil)
				time.Sleep(time.Second)
				begin(w)
				time.Sleep(2500 * ms)
				equal(w, "a follower's call", resilience.Do(w.Context(), succeed, bs[2]), nil)
				equal(w, "a forced one's", resilience.Do(w.Context(), succeed, forced), nil)
				equal(w, "voters still open", bs.in(circuit.Open), 2)

				time.Sleep(time.Second)
				w.restore()
				time.Sleep(time.Second)
				equal(w, "open once it is back", bs.in(circuit.Open), 3)
				equal(w, "forced", forced.Snapshot().Forced, name != "restarted empty")
			})
		})
	}
}

func TestVoteIsRetriedUntilItIsStored(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(3))
		w.killed.Store(true)
		bs[:2].open(w.Context())
		time.Sleep(5 * time.Second)
		w.restore()
		figure(w, "all open in", w.until("all are open", bs.all(circuit.Open)), 0, time.Second)
	})
}

func TestLargeFleetBacksOffAndComesBackOutOfStep(t *testing.T) {
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				bs := breakersOf(w.join(10, resiliencefleet.WithExpectedMembers(1000)))
				equal(w, "force", bs[0].ForceOpenFor(time.Hour), nil)
				time.Sleep(time.Second)
				begin(w)
				time.Sleep(2500 * ms)
				equal(w, "still forced", bs.in(circuit.Open), 0)
				time.Sleep(10 * time.Second)
				before := w.commands.Load()
				time.Sleep(time.Minute)
				figure(w, "a member's tries in a minute", (w.commands.Load()-before)/10, 10, 25)

				w.restore()
				reachable := func() (n int) {
					for _, b := range bs {
						if state(b, "store_reachable") == true {
							n++
						}
					}
					return n
				}
				first := w.until("one is back", func() bool { return reachable() > 0 })
				rest := w.until("all are back", func() bool { return reachable() == len(bs) })
				figure(w, "from the first to the last", rest, 250*ms, 5500*ms-first)

				w.killed.Store(true)
				time.Sleep(260 * ms)
				w.restore()
				time.Sleep(time.Second)
				equal(w, "back after a short outage", reachable(), len(bs))
			})
		})
	}
}

func TestRemadeLimiterFindsItsShareAsItWas(t *testing.T) {
	virtual(t, func(w *world) {
		f := w.join(2)[0]
		w.killed.Store(true)
		time.Sleep(time.Minute)
		l := newLoad()
		for range 20 {
			limiter := f.RateLimit("api", 20, 20, ratelimit.WithMaxWait(0))
			for range 10 {
				l.call(w.Context(), limiter, succeed)
			}
			time.Sleep(100 * ms)
			runtime.GC()
		}
		equal(w, "calls, on half of the burst and the rate", len(l.ran), 10+19)
	})
}

func TestCallKeepsItsLimitWhenAnotherLimiterDrainsTheShare(t *testing.T) {
	virtual(t, func(w *world) {
		f := w.join(1)[0]
		busy, other := f.RateLimit("api", 10, 5), f.RateLimit("api", 10, 5, ratelimit.WithMaxWait(500*ms))
		w.killed.Store(true)
		light, heavy := newLoad(), newLoad()
		light.offer(w.Context(), busy, 200, 5*time.Second, succeed)
		time.Sleep(time.Second)
		heavy.call(other.Weigh(w.Context(), 3), other, succeed)
		figure(w, "the heavy call waited", heavy.slowest, 0, 500*ms)
		light.wait()
	})
}
