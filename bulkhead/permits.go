package bulkhead

import (
	"context"
	"math"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// permits counts calls with one atomic, so that a bulkhead with room takes no
// lock. Calls past the limit queue on a semaphore that starts empty, and a call
// that ends while there are any hands its permit over through it.
type permits struct {
	limit int64
	// calls is those that hold a permit and, past the limit, those that wait
	// and have not been handed one.
	calls    atomic.Int64
	handover *semaphore.Weighted
}

func (p *permits) init(limit int) {
	p.limit, p.handover = int64(limit), semaphore.NewWeighted(math.MaxInt64)
	p.handover.TryAcquire(math.MaxInt64)
}

// join counts a call, unless maxQueue are waiting already. If it has joined and
// is not admitted, it must call wait.
func (p *permits) join(maxQueue int) (joined, admitted bool) {
	for {
		n := p.calls.Load()
		if n-p.limit >= int64(maxQueue) {
			return false, false
		}
		if p.calls.CompareAndSwap(n, n+1) {
			return true, n < p.limit
		}
	}
}

// wait reports whether the call was handed a permit. If not, it has left.
func (p *permits) wait(ctx context.Context) bool {
	if p.handover.Acquire(ctx, 1) == nil {
		return true
	}
	for {
		if n := p.calls.Load(); n > p.limit && p.calls.CompareAndSwap(n, n-1) {
			return false
		}
		// With nobody past the limit, a permit is on its way to every waiter,
		// and leaving this one's untaken would later admit a call too many.
		if p.handover.TryAcquire(1) {
			return true
		}
		runtime.Gosched()
	}
}

func (p *permits) release() {
	if p.calls.Add(-1) >= p.limit {
		p.handover.Release(1)
	}
}

func (p *permits) inFlight() int64 { return min(p.calls.Load(), p.limit) }
func (p *permits) waiting() int64  { return max(p.calls.Load()-p.limit, 0) }
