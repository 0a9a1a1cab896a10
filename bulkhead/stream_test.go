package bulkhead_test

import (
	"context"
	"iter"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/internal/testkit"
	"github.com/resilience/resilience/standard"
)

// minuteLong is a stream of an item every 5s for a minute, the first after about 100ms.
func minuteLong(first time.Duration) func(context.Context) iter.Seq2[int, error] {
	return func(ctx context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			wait := first
			for i := range 13 {
				if err := takes(wait)(ctx); !yield(i, err) || err != nil {
					return
				}
				wait = 5 * time.Second
			}
		}
	}
}

func TestLongHealthyStreamsAreNeitherShedNorTakenForStuckCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := standard.New("feed", 10*time.Second)
		b := p.Policies()[2].(*bulkhead.Bulkhead)
		random := rand.New(rand.NewPCG(1, 2))
		var readers sync.WaitGroup
		var broken atomic.Int64
		leastLimit, mostHeld := b.Limit(), 0
		for range 1500 { // ten a second
			open := minuteLong(50*time.Millisecond + time.Duration(random.Int64N(int64(100*time.Millisecond))))
			leaves := random.IntN(4) == 0
			readers.Go(func() {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				for i, err := range resilience.Stream(ctx, open, p) {
					if err != nil {
						broken.Add(1)
					}
					if leaves && i == 10 {
						cancel()
						break
					}
				}
			})
			time.Sleep(time.Duration(random.ExpFloat64() * float64(100*time.Millisecond)))
			leastLimit, mostHeld = min(leastLimit, b.Limit()), max(mostHeld, b.InFlight())
		}
		readers.Wait()
		testkit.Equal(t, "streams refused or broken", broken.Load(), 0)
		testkit.Equal(t, "the lowest limit", leastLimit, 1000)
		testkit.Equal(t, "permits held at the end", b.InFlight(), 0)
		if mostHeld < 550 {
			t.Errorf("at most %d permits were held, want one for each of about 600 streams", mostHeld)
		}
		if latency := b.Describe().State[1].Value.Duration(); latency > 120*time.Millisecond {
			t.Errorf("the unloaded latency is %v, want the time to the first item", latency)
		}
	})
}
