// Package settings holds what every library is given, in the simulator and the
// benchmarks, and checks that a guard really applies it.
package settings

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience/bench/sim"
)

// The shared settings.
const (
	Timeout    = time.Second
	Failures   = 5
	Permits    = 32
	Attempts   = 3
	HedgeDelay = 20 * time.Millisecond
)

// Verify fails t unless each guard that build returns has the timeout, breaker,
// bulkhead and retry of the shared settings.
func Verify(t *testing.T, build func() sim.Guard) {
	for name, check := range map[string]func(*testing.T, sim.Guard){
		"timeout": timesOut, "breaker": opens, "bulkhead": limits, "retry": retries,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				check(t, build())
				time.Sleep(time.Hour) // for goroutines that a library left asleep
			})
		})
	}
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func timesOut(t *testing.T, guard sim.Guard) {
	start := time.Now()
	if err := guard(t.Context(), hang); err == nil || time.Since(start) != Timeout {
		t.Errorf("a hung call returned %v after %v", err, time.Since(start))
	}
}

// attempts makes one call that always fails, and returns how often it ran.
func attempts(t *testing.T, guard sim.Guard) int32 {
	var n atomic.Int32
	_ = guard(t.Context(), func(context.Context) error { n.Add(1); return errors.New("down") })
	synctest.Wait()
	return n.Load()
}

func opens(t *testing.T, guard sim.Guard) {
	failed := 0
	for failed <= Failures && attempts(t, guard) > 0 {
		failed++
	}
	if failed != Failures {
		t.Errorf("%d failing calls were let through", failed)
	}
}

func limits(t *testing.T, guard sim.Guard) {
	var running atomic.Int32
	for range 2 * Permits {
		go func() {
			_ = guard(t.Context(), func(ctx context.Context) error { running.Add(1); return hang(ctx) })
		}()
	}
	synctest.Wait()
	if n := running.Load(); n != Permits {
		t.Errorf("%d calls ran at once", n)
	}
}

func retries(t *testing.T, guard sim.Guard) {
	// A long backoff with jitter does not always fit the last attempt in the timeout.
	if n := attempts(t, guard); n < 2 || n > Attempts {
		t.Errorf("a failing call made %d attempts", n)
	}
}
