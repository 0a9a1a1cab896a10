package resiliencefleet_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/contrib/resiliencefleet"
	"github.com/resilience/resilience/ratelimit"
)

// These losses are staged by deleting keys. integration/fleet has a server evict them.

func (r *recorder) losses() (lost []string) {
	for _, e := range r.all() {
		if e.Name == resiliencefleet.EventDataLost {
			lost = append(lost, e.Attrs[0].Value.String())
		}
	}
	return lost
}

func TestLostKeyRefillsNoQuotaAndIsReportedOnceAMinute(t *testing.T) {
	for _, every := range []time.Duration{10 * ms, time.Second} {
		t.Run(fmt.Sprint("every ", every), func(t *testing.T) {
			virtual(t, func(w *world) {
				var rec recorder
				var limiters []*resiliencefleet.Limiter
				for _, f := range w.join(3, resiliencefleet.WithObserver(&rec)) {
					limiters = append(limiters, f.RateLimit("api", 50, 100))
				}
				l := w.offerAll(limiters, 100, 4*time.Second)
				time.Sleep(time.Second)
				for ; time.Since(l.start) < 4*time.Second; time.Sleep(every) {
					w.admin.Del(w.Context(), "resilience:1:{"+w.namespace+":api}:rate")
				}
				figure(w, "calls in 4s", l.wait().between(0, 4*time.Second), 250, 310)
				if lost := rec.losses(); len(lost) < 1 || len(lost) > 3 || lost[0] != "quota" {
					w.Errorf("got %q, want at most one lost quota from each member", lost)
				}
			})
		})
	}
}

func TestLostForceIsReported(t *testing.T) {
	for name, tt := range map[string]struct {
		lose func(*world)
		want []string
	}{
		"evicted": {func(w *world) { w.admin.Del(w.Context(), w.board()) }, []string{"members", "force"}},
		"restarted empty": {func(w *world) {
			outages["restarted empty"](w)
			time.Sleep(time.Minute)
			w.restore()
		}, []string{"force"}},
		"on a replica that was behind": {func(w *world) {
			w.admin.HDel(w.Context(), w.board(), "circuit:api")
			w.admin.HSet(w.Context(), w.board(), "version", 1)
		}, []string{"force"}},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				var rec recorder
				f := w.join(1, resiliencefleet.WithObserver(&rec))[0]
				equal(w, "error", f.ForceOpen(w.Context(), "api", time.Hour), nil)
				time.Sleep(time.Second)
				tt.lose(w)
				time.Sleep(5 * time.Second)
				equal(w, "lost", rec.losses(), tt.want)
			})
		})
	}
}

func TestWhatEndsOnTimeIsNoLoss(t *testing.T) {
	virtual(t, func(w *world) {
		var rec recorder
		fleets := w.join(2, resiliencefleet.WithObserver(&rec))
		slow, fast := fleets[0].RateLimit("api", 1, 10, ratelimit.WithMaxWait(0)), fleets[1].RateLimit("api", 100, 10)
		for gap := 300 * ms; gap < 6*time.Second; gap += 400 * ms {
			equal(w, "force", fleets[0].ForceOpen(w.Context(), "ends", gap/2), nil)
			equal(w, "force", fleets[0].ForceOpen(w.Context(), "replaced", time.Hour), nil)
			for _, l := range []*resiliencefleet.Limiter{slow, fast, slow, fast} {
				_ = resilience.Do(w.Context(), succeed, l)
			}
			time.Sleep(gap)
			equal(w, "reset", fleets[1].Reset(w.Context(), "replaced"), nil)
		}
		time.Sleep(15 * time.Second)
		equal(w, "lost", rec.losses(), nil)
	})
}
