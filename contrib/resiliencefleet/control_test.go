package resiliencefleet_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resiliencefleet"
)

func TestForceReachesEveryMember(t *testing.T) {
	both(t, func(w *world) {
		fleets := w.join(20)
		bs := breakersOf(fleets)
		busy := bs.offer(w.Context(), 50, 2*time.Second, succeed)
		w.until("it is stored", func() bool { return fleets[0].ForceOpen(w.Context(), "api", time.Hour) == nil })
		figure(w, "open at once", bs[:1].in(circuit.Open), 1, 1)
		within(w, "all open in", w.until("all are open", bs.all(circuit.Open)), 300*ms)
		busy.wait()
		figure(w, "open after successes and 2s", bs.in(circuit.Open), 20, 20)

		newcomer := w.join(1)[0].Breaker("api")
		w.until("a newcomer is forced", func() bool { return newcomer.Snapshot().Forced })

		w.until("it is stored", func() bool { return fleets[1].Reset(w.Context(), "api") == nil })
		within(w, "all closed in", w.until("all are closed", bs.all(circuit.Closed)), 300*ms)
	})
}

func TestForceEnds(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(2))
		equal(w, "error", bs[0].ForceOpenFor(15*time.Second), nil)
		time.Sleep(14900 * ms)
		equal(w, "open near the end", bs.in(circuit.Open), 2)
		time.Sleep(200 * ms)
		equal(w, "open after it", bs.in(circuit.Open), 0)
	})
}

func TestForcedClosedAdmitsEverythingEverywhere(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(3))
		bs.open(w.Context())
		time.Sleep(time.Second)
		equal(w, "error", bs[0].ForceClosedFor(time.Minute), nil)
		time.Sleep(300 * ms)
		equal(w, "rejected", bs.offer(w.Context(), 20, time.Second, fail).wait().rejected, 0)
	})
}

func TestResetClosesCircuitsThatOpenedAlone(t *testing.T) {
	virtual(t, func(w *world) {
		bs := breakersOf(w.join(2))
		bs[:1].open(w.Context())
		bs[1].Reset()
		w.until("it closes", bs.all(circuit.Closed))
		bs[:1].open(w.Context())
		time.Sleep(time.Second)
		equal(w, "one reset closes it once", bs[0].State(), circuit.Open)
	})
}

func TestForceThatCouldNotBeStoredIsAnError(t *testing.T) {
	virtual(t, func(w *world) {
		fleets := w.join(2)
		bs := breakersOf(fleets)
		w.freeze()
		start := time.Now()
		err := fleets[0].ForceOpen(w.Context(), "api", time.Hour)
		equal(w, "time", time.Since(start), 250*ms)
		equal(w, "error", err.Error(), "resiliencefleet: the store is unavailable: no answer in 250ms")
		equal(w, "Reset", errors.Is(fleets[0].Reset(w.Context(), "api"), resiliencefleet.ErrStore), true)
		equal(w, "open", bs.in(circuit.Open), 0)

		equal(w, "the breaker's own force", bs[0].ForceOpenFor(time.Hour).Error(), err.Error()+", so only this process is forced")
		time.Sleep(5 * time.Second)
		equal(w, "states", []circuit.State{bs[0].State(), bs[1].State()}, []circuit.State{circuit.Open, circuit.Closed})

		var rec recorder
		p := rec.around(bs[0])
		bs[0].Reset()
		equal(w, "after the breaker's own reset", resilience.Do(w.Context(), succeed, p), nil)
		equal(w, "events", rec.names(), []string{circuit.EventReset, resiliencefleet.EventResetFailed})
	})
}

func TestLaterForceInOneProcessOutlastsTheFleets(t *testing.T) {
	for name, earlier := range map[string]func(*resiliencefleet.Breaker, time.Duration) error{
		"forced open": (*resiliencefleet.Breaker).ForceOpenFor, "forced closed": (*resiliencefleet.Breaker).ForceClosedFor,
	} {
		for _, after := range []time.Duration{0, 5 * time.Second} { // the fleet's force has lapsed by then
			t.Run(fmt.Sprint(name, ", ", after, " into the outage"), func(t *testing.T) {
				virtual(t, func(w *world) {
					bs := breakersOf(w.join(2))
					equal(w, "error", earlier(bs[1], 20*time.Second), nil)
					time.Sleep(time.Second)
					w.killed.Store(true)
					time.Sleep(after)
					equal(w, "stored", errors.Is(bs[0].ForceOpenFor(time.Hour), resiliencefleet.ErrStore), true)
					for _, then := range []func(){func() {}, w.restore, func() {}} {
						then()
						time.Sleep(10 * time.Second)
						equal(w, "forced open for", bs[0].Snapshot().RetryAfter.Round(10*time.Minute), time.Hour)
					}
					bs[1].Reset()
					w.until("a new reset ends it", bs.all(circuit.Closed))
				})
			})
		}
	}
}
