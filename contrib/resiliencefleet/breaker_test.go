package resiliencefleet_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencefleet"
)

type breakers []*resiliencefleet.Breaker

func breakersOf(fleets []*resiliencefleet.Fleet, opts ...circuit.Option) (all breakers) {
	for _, f := range fleets {
		all = append(all, f.Breaker("api", opts...))
	}
	return all
}

func (bs breakers) in(s circuit.State) (n int) {
	for _, b := range bs {
		if b.State() == s {
			n++
		}
	}
	return n
}

func (bs breakers) all(s circuit.State) func() bool {
	return func() bool { return bs.in(s) == len(bs) }
}

// open fails calls until each breaker has opened.
func (bs breakers) open(ctx context.Context, inner ...resilience.Policy) {
	for _, b := range bs {
		for b.State() == circuit.Closed {
			_ = resilience.Do(ctx, fail, append([]resilience.Policy{b}, inner...)...)
		}
	}
}

func (bs breakers) offer(ctx context.Context, each float64, length time.Duration, fn func(context.Context) error) *load {
	l := newLoad()
	for _, b := range bs {
		l.offer(ctx, b, each, length, fn)
	}
	return l
}

var kinds = map[string][]circuit.Option{"fixed": nil, "adaptive": {circuit.WithAdaptive()}}

func TestHealthyCallNeverWaitsForTheStore(t *testing.T) {
	for kind, opts := range kinds {
		t.Run(kind, func(t *testing.T) {
			virtual(t, func(w *world) {
				b := breakersOf(w.join(1), opts...)[0]
				w.freeze()
				start, before := time.Now(), w.commands.Load()
				for range 1000 {
					equal(w, "error", resilience.Do(w.Context(), succeed, b), nil)
				}
				equal(w, "time", time.Since(start), 0)
				figure(w, "commands, of which a poll may be one", w.commands.Load()-before, 0, 1)
				allocs := func(p resilience.Policy) float64 {
					return testing.AllocsPerRun(100, func() { _ = resilience.Do(w.Context(), succeed, p) })
				}
				equal(w, "allocations", allocs(b), allocs(circuit.New(opts...)))
			})
		})
	}
}

func TestOpeningReachesEveryMember(t *testing.T) {
	both(t, func(w *world) {
		bs := breakersOf(w.join(20), circuit.WithResetTimeout(time.Hour))
		bs[:1].open(w.Context())
		time.Sleep(600 * ms)
		equal(w, "open after one vote", bs.in(circuit.Open), 1)
		bs[1:2].open(w.Context())
		within(w, "all open in", w.until("all are open", bs.all(circuit.Open)), 300*ms)

		newcomer := w.start(w.namespace)
		early := newcomer.Breaker("api")
		equal(w, "Ready", newcomer.Ready(w.Context()), nil)
		equal(w, "open by Ready", breakers{early, newcomer.Breaker("api")}.in(circuit.Open), 2)
		if open, ok := errors.AsType[*circuit.OpenError](resilience.Do(w.Context(), succeed, early)); ok {
			wait, _ := open.RetryAfter()
			equal(w, "next probe in", wait.Round(time.Minute), time.Hour)
		} else {
			w.Errorf("a newcomer's call was not rejected")
		}
		equal(w, "another name", newcomer.Breaker("other").State(), circuit.Closed)
	})
}

func TestOpeningReachesMembersThatWereJustServed(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(20))
		bs.offer(w.Context(), 20, time.Second, succeed).wait()
		bs[:2].open(w.Context())
		figure(w, "all open in", w.until("all are open", bs.all(circuit.Open)), 0, time.Second)
	})
}

func TestQuietMemberFollowsAtItsFirstFailure(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(4))
		for range 3 {
			time.Sleep(time.Second)
			_ = resilience.Do(w.Context(), succeed, bs[2], bs[3])
		}
		bs[:2].open(w.Context())
		time.Sleep(time.Second)
		equal(w, "open", bs.in(circuit.Open), 2)
		_ = resilience.Do(w.Context(), fail, bs[2])
		time.Sleep(300 * ms)
		equal(w, "open after one fails", bs.in(circuit.Open), 3)
		time.Sleep(2 * time.Second)
		equal(w, "open after the other's silence", bs.in(circuit.Open), 4)
	})
}

func TestQuorumIsATenthOfTheMembers(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(6, resiliencefleet.WithExpectedMembers(41)))
		bs[:4].open(w.Context())
		time.Sleep(time.Second)
		equal(w, "open after four votes", bs.in(circuit.Open), 4)
		bs[4:5].open(w.Context())
		time.Sleep(time.Second)
		equal(w, "open after five", bs.in(circuit.Open), 6)
	})
}

func TestOneMemberProbesForAll(t *testing.T) {
	both(t, func(w *world) {
		const wait = time.Second
		bs := breakersOf(w.join(20), circuit.WithResetTimeout(wait))
		bs.open(w.Context())
		figure(w, "probes in five waits", len(bs.offer(w.Context(), 20, 5*wait+wait/2, fail).wait().ran), 3, 5)

		figure(w, "all closed again in", w.until("all are closed", func() bool {
			for _, b := range bs {
				_ = resilience.Do(w.Context(), succeed, b)
			}
			return bs.all(circuit.Closed)()
		}), 0, 2*wait)
	})
}

func TestAdaptiveBreakersShareTheirProbes(t *testing.T) {
	virtual(t, func(w *world) {
		const outage = 10 * time.Second
		bs := breakersOf(w.join(10), circuit.WithAdaptive())
		alone := newLoad()
		for range bs {
			alone.offer(w.Context(), circuit.New(circuit.WithAdaptive()), 50, outage, fail)
		}
		shared := bs.offer(w.Context(), 50, outage, fail).wait()
		figure(w, "probes without a fleet", alone.wait().between(time.Second, outage), 100, 300)
		figure(w, "probes", shared.between(time.Second, outage), 5, 30)
		figure(w, "rejected 3s after it recovers", func() int {
			bs.offer(w.Context(), 50, 3*time.Second, succeed).wait()
			return bs.offer(w.Context(), 50, time.Second, succeed).wait().rejected
		}(), 0, 0)
	})
}

func TestAdaptiveFleetServesAPartlyFailingDependency(t *testing.T) {
	virtual(t, func(w *world) {
		var calls atomic.Int64
		flaky := func(context.Context) error {
			if calls.Add(1)%5 < 3 {
				return errBoom
			}
			return nil
		}
		l := breakersOf(w.join(10), circuit.WithAdaptive()).offer(w.Context(), 50, 10*time.Second, flaky)
		figure(w, "share rejected", l.wait().rejectedShare(), 0, 0.05)
	})
}

func TestBrokenMembersDoNotBlockHealthyOnes(t *testing.T) {
	cases := map[string]func(*world){}
	for _, tt := range []struct {
		broken          int
		perSecond, most float64
	}{{1, 50, 0}, {6, 50, 0}, {6, 2, 0.02}} {
		cases[fmt.Sprintf("%d of 20, at %v a second", tt.broken, tt.perSecond)] = func(w *world) {
			// Quiet members are rejected only as they start, so a short run has all the rejections.
			length, most := 3*time.Second, tt.most*25/3
			if tt.perSecond < 10 && (!w.real || *thorough) {
				length, most = 25*time.Second, tt.most
			}
			bs := breakersOf(w.join(20), circuit.WithResetTimeout(time.Second))
			healthy := bs[tt.broken:].offer(w.Context(), tt.perSecond, length, succeed)
			bs[:tt.broken].offer(w.Context(), tt.perSecond, length, fail).wait()
			figure(w, "share of healthy calls rejected", healthy.wait().rejectedShare(), 0, most)
			w.until("the healthy are closed", func() bool {
				_ = resilience.Do(w.Context(), succeed, bs[19])
				return bs[19].State() == circuit.Closed
			})
		}
	}
	bothEach(t, cases)
}

func TestMajorityOverridesADispute(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(10))
		healthy := bs[9:].offer(w.Context(), 20, 2*time.Second, succeed)
		bs[:2].open(w.Context())
		healthy.wait()
		equal(w, "the store says", state(bs[0], "fleet_circuit"), any("disputed"))
		equal(w, "open", bs.in(circuit.Open), 2)
		bs[2:7].open(w.Context())
		time.Sleep(time.Second)
		equal(w, "open after five more votes", bs.in(circuit.Open), 7)
		bs[7:8].open(w.Context())
		time.Sleep(time.Second)
		equal(w, "open after six", bs.in(circuit.Open), 10)
	})
}

func TestMemberThatHasNotFailedProbesFirstAndTheLastProberLast(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(3), circuit.WithResetTimeout(2*time.Second))
		bs[:2].open(w.Context())
		time.Sleep(time.Second)
		var mu sync.Mutex
		var probers []int
		l := newLoad()
		for i, b := range bs {
			l.offer(w.Context(), b, 100, 15*time.Second, func(context.Context) error {
				mu.Lock()
				defer mu.Unlock()
				probers = append(probers, i)
				return errBoom
			})
		}
		l.wait()
		equal(w, "first", probers[0], 2)
		equal(w, "with repeats left out", slices.Compact(slices.Clone(probers)), probers)
		figure(w, "probes", len(probers), 5, 7)
	})
}

func TestQuietFleetStillProbes(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(3), circuit.WithResetTimeout(time.Second))
		bs[:2].open(w.Context())
		time.Sleep(5 * time.Second)
		equal(w, "the first call", resilience.Do(w.Context(), succeed, bs[2]), nil)
		time.Sleep(500 * ms)
		equal(w, "a voter's next", resilience.Do(w.Context(), succeed, bs[0]), nil)
	})
}

func TestSlowProbeKeepsItsLeaseAndADeadProberLosesIt(t *testing.T) {
	for kind, opts := range kinds {
		t.Run(kind, func(t *testing.T) {
			virtual(t, func(w *world) {
				fleets := w.join(3)
				bs := breakersOf(fleets, append(opts, circuit.WithResetTimeout(time.Second))...)
				bs.open(w.Context())
				time.Sleep(2 * time.Second)
				go newLoad().call(w.Context(), bs[0], func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
				time.Sleep(10 * ms)
				equal(w, "other probes", len(bs[1:].offer(w.Context(), 20, 10*time.Second, fail).wait().ran), 0)
				fleets[0].Close()
				figure(w, "another probes in", w.until("another probes", func() bool {
					return resilience.Do(w.Context(), succeed, bs[1]) == nil
				}), 0, 4*time.Second)
			})
		})
	}
}

func TestWaitReturnsInOneMemberAtATime(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(10), circuit.WithResetTimeout(time.Second))
		bs.open(w.Context())
		ctx, cancel := context.WithTimeout(w.Context(), 10*time.Second)
		defer cancel()
		l, recovers := newLoad(), time.Now().Add(5*time.Second)
		for _, b := range bs {
			l.wg.Go(func() {
				for b.Wait(ctx) == nil && b.State() != circuit.Closed {
					if time.Now().Before(recovers) {
						l.call(ctx, b, fail)
					} else {
						l.call(ctx, b, succeed)
					}
				}
			})
		}
		figure(w, "messages tried in the outage", l.wait().between(0, 5*time.Second), 3, 5)
		equal(w, "closed", bs.in(circuit.Closed), 10)
		cancel()
		bs.open(w.Context())
		equal(w, "Wait's error", bs[0].Wait(ctx) == context.Canceled, true)
	})
}

func TestFollowerHearsOfEachChange(t *testing.T) {
	virtual(t, func(w *world) {
		fleets := w.join(3)
		bs := breakersOf(fleets[:2], circuit.WithResetTimeout(time.Second))
		var b *resiliencefleet.Breaker
		b = fleets[2].Breaker("api", circuit.WithOnStateChange(func(_, _ circuit.State) {
			_ = resilience.Do(w.Context(), func(context.Context) error {
				return resilience.Mark(errBoom, resilience.Verdict{Outcome: resilience.Inconclusive})
			}, b)
			_ = b.Describe() // no lock is held
		}))
		var rec recorder
		p := rec.around(b)
		bs.open(w.Context())
		time.Sleep(2 * time.Second)
		equal(w, "status", b.Status().Busy, true)
		equal(w, "gauge", b.Gauges()[circuit.Open].Value, 1)
		equal(w, "the probe", resilience.Do(w.Context(), succeed, bs[0]), nil)
		time.Sleep(500 * ms)
		equal(w, "a follower's call", resilience.Do(w.Context(), succeed, p), nil)
		equal(w, "events", rec.names(), []string{circuit.EventTripped, circuit.EventReset})
	})
}

func TestSlowCallsVoteToo(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(3), circuit.WithSlowCalls(10*ms, 0.5), circuit.WithMinimumCalls(3))
		bs[:2].offer(w.Context(), 50, time.Second, func(context.Context) error { time.Sleep(20 * ms); return nil }).wait()
		equal(w, "open", bs.in(circuit.Open), 3)
	})
}

func TestShadowBreakerDoesNotVote(t *testing.T) {
	virtual(t, func(w *world) {
		fleets := w.join(3)
		bs := append(breakersOf(fleets[:2], circuit.WithShadow()), fleets[2].Breaker("api"))
		bs[:2].open(w.Context())
		time.Sleep(time.Second)
		equal(w, "the real one", bs[2].State(), circuit.Closed)

		for _, b := range bs[:2] {
			b.Reset()
			equal(w, "Reconfigure", b.Reconfigure(), nil)
		}
		bs[:2].open(w.Context())
		time.Sleep(time.Second)
		equal(w, "once they are real", bs[2].State(), circuit.Open)
	})
}

func TestRehearsalNeitherVotesNorProbes(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(3), circuit.WithResetTimeout(2*time.Second))
		injector := chaos.New(chaos.WithErrors(1, errBoom))
		injector.Enable(time.Minute)
		defer injector.Disable()
		bs[:2].open(w.Context(), injector)
		time.Sleep(time.Second)
		equal(w, "a bystander", bs[2].State(), circuit.Closed)

		injector.Disable()
		bs[0].Reset()
		time.Sleep(time.Second)
		bs.open(w.Context())
		injector.Enable(time.Minute)
		equal(w, "probes", len(bs.offer(w.Context(), 10, 5*time.Second, fail).wait().ran), 0)
	})
}

// talk reads a stream that lasts for d after its first item, and then ends with end.
func talk(ctx context.Context, p resilience.Policy, d time.Duration, end error) (started bool) {
	items := func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			if yield(1, nil) {
				time.Sleep(d)
				yield(2, end)
			}
		}
	}
	for _, err := range resilience.Stream(ctx, items, p) {
		started = started || err == nil
	}
	return started
}

func TestStreamsThatBreakLaterOpenTheFleetsCircuit(t *testing.T) {
	for kind, opts := range kinds {
		t.Run(kind, func(t *testing.T) {
			virtual(t, func(w *world) {
				bs := breakersOf(w.join(3), opts...)
				w.until("a member that made no call follows", func() bool {
					talk(w.Context(), bs[0], 10*ms, errBoom)
					talk(w.Context(), bs[1], 10*ms, errBoom)
					return bs[2].State() == circuit.Open
				})
			})
		})
	}
}

func TestStreamThatIsTheFleetsProbeIsJudgedByItsEnd(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(3), circuit.WithAdaptive())
		for start := time.Now(); time.Since(start) < 5*time.Second; time.Sleep(10 * ms) {
			for _, b := range bs {
				talk(w.Context(), b, 10*ms, errBoom)
			}
		}
		for _, tt := range []struct {
			lasts time.Duration
			end   error
			want  string
		}{{10 * ms, errBoom, "open"}, {10 * ms, errBoom, "open"}, {5 * time.Second, nil, "closed"}} {
			w.until("a probe starts", func() bool { return talk(w.Context(), bs[2], tt.lasts, tt.end) })
			time.Sleep(10 * ms)
			equal(w, "the fleet's circuit", state(bs[2], "fleet_circuit"), any(tt.want))
		}
	})
}

func TestMemberWhoseLongStreamsStartDoesNotFollow(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(3))
		var wg sync.WaitGroup
		for i := range 30 {
			wg.Go(func() { equal(w, "started", talk(w.Context(), bs[2], 10*time.Second, nil), true) })
			if time.Sleep(100 * ms); i == 5 {
				bs[:2].open(w.Context())
			}
		}
		equal(w, "the store says", state(bs[0], "fleet_circuit"), any("disputed"))
		wg.Wait()
	})
}
