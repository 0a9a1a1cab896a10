package cost

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/clock"
)

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves what pools and finalizers hold
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestBreakerMemoryDoesNotGrowWithTraffic(t *testing.T) {
	const calls, noise = 100_000, 32 << 10 // one byte a call would show
	for name, opts := range map[string][]circuit.Option{
		"consecutive":  nil,
		"time window":  {circuit.WithFailureRate(rate)},
		"count window": {circuit.WithFailureRate(rate), circuit.WithCountWindow(100)},
		"slow calls":   {circuit.WithSlowCalls(time.Second, rate)},
		"opening":      {circuit.WithFailureThreshold(1), circuit.WithResetTimeout(time.Millisecond), circuit.WithOnStateChange(func(_, _ circuit.State) {})},
	} {
		t.Run(name, func(t *testing.T) {
			now := clock.NewFake(time.Now())
			breaker := circuit.New(append(opts, circuit.WithClock(now))...)
			ran := 0
			oneInTenFails := func(context.Context) error {
				if ran++; ran%10 == 0 {
					return errDown
				}
				return nil
			}
			before := liveHeap()
			for range calls {
				now.Advance(500 * time.Microsecond)
				_ = resilience.Do(background, oneInTenFails, breaker)
			}
			if grew := liveHeap() - before; grew > noise || ran < calls/2 {
				t.Errorf("the heap grew by %d bytes over %d admitted calls", grew, ran)
			}
			runtime.KeepAlive(breaker)
		})
	}
}
