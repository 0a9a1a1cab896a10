package cost

import (
	"testing"

	"github.com/sony/gobreaker/v2"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
)

// BenchmarkAllowDone takes each library's cheapest way through a breaker. The
// loops are written out because a caller's indirection would be much of the time.
func BenchmarkAllowDone(b *testing.B) {
	run := func(lib string, loop func(*testing.B, *counter)) {
		b.Run("lib="+lib, func(b *testing.B) {
			b.ReportAllocs()
			var c counter
			loop(b, &c)
			c.expect(b, 1)
		})
	}
	run("resilience", func(b *testing.B, c *counter) {
		breaker := circuit.New()
		for b.Loop() {
			permit, err := breaker.Allow()
			if err != nil {
				b.Fatal(err)
			}
			if _, err := c.succeed(background); err != nil {
				b.Fatal(err)
			}
			permit.Done(resilience.Verdict{Outcome: resilience.Success})
		}
	})
	run("go-resiliency", func(b *testing.B, c *counter) {
		breaker := resiliencyBreaker()
		work := func() error { _, err := c.succeed(background); return err }
		for b.Loop() {
			if err := breaker.Run(work); err != nil {
				b.Fatal(err)
			}
		}
	})
	run("gobreaker", func(b *testing.B, c *counter) {
		breaker := gobreaker.NewTwoStepCircuitBreaker[int](sonyConsecutive)
		for b.Loop() {
			done, err := breaker.Allow()
			if err != nil {
				b.Fatal(err)
			}
			_, err = c.succeed(background)
			done(err)
		}
	})
	run("failsafe-go", func(b *testing.B, c *counter) {
		breaker := failsafeBreaker()
		for b.Loop() {
			if !breaker.TryAcquirePermit() {
				b.Fatal("rejected")
			}
			if _, err := c.succeed(background); err != nil {
				b.Fatal(err)
			}
			breaker.RecordSuccess()
		}
	})
}
