package batches

import (
	"context"
	"errors"
	"math"
	"runtime"
	"testing"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/batch"
	"github.com/resilience/resilience/standard"
)

// The batch may hold this much: 256 items with their goroutines' stacks, and slack.
// One byte kept for each item would show at ten million, and one word at a million.
const memoryLimit = 6 << 20

func liveBytes() int {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc + m.StackInuse)
}

func TestMemoryGoesWithTheWorkers(t *testing.T) {
	sizes := []int{1_000_000}
	var policy resilience.Policy // none by default, which takes half the time
	if *thorough {
		sizes, policy = append(sizes, 10_000_000), standard.New("job", timeLimit)
	}
	errEnough := errors.New("enough")
	for _, size := range sizes {
		before, most, reported := liveBytes(), 0, 0
		err := batch.Each(t.Context(), upTo(math.MaxInt), // endless
			func(_ context.Context, item int) (int, error) { return item, nil },
			func(_, _ int, _ error) error {
				if reported++; reported%(size/20) == 0 {
					most = max(most, liveBytes()-before)
				}
				if reported == size {
					return errEnough
				}
				return nil
			}, policy)
		t.Logf("%d items: at most %d KiB", size, most>>10)
		if !errors.Is(err, errEnough) || most > memoryLimit {
			t.Errorf("%d items: held %d bytes, and returned %v", size, most, err)
		}
	}
}
