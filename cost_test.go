package resilience_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"
	"unsafe"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/retry"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

func TestResultIsFourWords(t *testing.T) {
	if size := unsafe.Sizeof(resilience.Result{}); size > 32 {
		t.Errorf("Result takes %d bytes", size)
	}
}

func TestAllocations(t *testing.T) {
	ctx := context.Background()
	do := func(ctx context.Context) error { ctx.Done(); return nil }
	fn := func(ctx context.Context) (int, error) { return 1, do(ctx) }
	floor := testing.AllocsPerRun(100, func() {
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		_, _ = fn(ctx)
	})
	limit, breaker, pool, again := timeout.New(time.Hour), circuit.New(), bulkhead.New(1), retry.New()
	rate := circuit.New(circuit.WithFailureRate(0.5), circuit.WithSlowCalls(time.Hour, 1))
	all, observed := pipe(limit, breaker, pool, again), resilience.MustNew(
		resilience.WithLogger(slog.Default()), resilience.WithPolicies(limit, breaker, pool, again))
	usual := standard.New("", time.Hour)
	allow := func(b *circuit.Breaker) func() {
		return func() {
			p, _ := b.Allow()
			p.Done(success)
		}
	}
	for _, tc := range []struct {
		name string
		call func()
		want float64
	}{
		{"a pipeline", func() { _, _ = resilience.Execute(ctx, fn, all) }, floor + 1},
		{"standard.New", func() { _, _ = resilience.Execute(ctx, fn, usual) }, floor + 1},
		{"with a logger", func() { _, _ = resilience.Execute(ctx, fn, observed) }, floor + 1},
		{"listed policies", func() { _, _ = resilience.Execute(ctx, fn, limit, breaker, pool, again) }, floor + 1},
		{"Do", func() { _ = resilience.Do(ctx, do, all) }, floor + 1},
		{"a breaker", func() { _, _ = resilience.Execute(ctx, fn, breaker) }, 1},
		{"in rate mode", func() { _, _ = resilience.Execute(ctx, fn, rate) }, 1},
		{"Allow and Done", allow(breaker), 0},
		{"Allow and Done in rate mode", allow(rate), 0},
	} {
		testkit.Equal(t, tc.name, testing.AllocsPerRun(100, tc.call), tc.want)
	}
}

// The time for each attempt should not grow with their number.
func BenchmarkAttemptsLeftRunning(b *testing.B) {
	for _, attempts := range []int{3000, 30_000} {
		for name, policies := range map[string][]resilience.Policy{
			"hedges":    {hedge.New(1, hedge.WithMaxHedges(attempts), hedge.WithoutBudget()), bulkhead.New(1 << 30)},
			"abandoned": {retry.New(retry.WithMaxAttempts(attempts), retry.WithoutBudget(), retry.WithBackoff(retry.Constant(0))), timeout.New(20*time.Microsecond, timeout.WithAbandon())},
		} {
			b.Run(fmt.Sprint(name, "/", attempts), func(b *testing.B) {
				for b.Loop() {
					end := make(chan struct{})
					_ = resilience.Do(b.Context(), func(ctx context.Context) error {
						if max(hedge.Attempt(ctx), retry.Attempt(ctx)) < attempts {
							<-end
						}
						return nil
					}, policies...)
					close(end)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*attempts), "ns/attempt")
			})
		}
	}
}
