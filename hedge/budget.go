package hedge

import (
	"math"
	"sync"
)

// margin lets ten tenths add up to one.
const margin = 1e-9

// A budget earns hedges from calls, so it needs no clock.
type budget struct {
	ratio, reserve float64

	mu       sync.Mutex
	balance  float64
	inFlight int
}

func newBudget(ratio float64, reserve int) *budget {
	return &budget{ratio: ratio, reserve: float64(reserve), balance: float64(reserve)}
}

// enter counts a call. The ceiling rises with the calls in flight: a batch earns
// its whole share before any of it is slow, and a fixed one would drop that.
func (b *budget) enter() {
	b.mu.Lock()
	defer b.mu.Unlock()
	ceiling := b.reserve + b.ratio*float64(b.inFlight)
	b.balance = max(b.balance, min(b.balance+b.ratio, ceiling))
	b.inFlight++
}

func (b *budget) leave() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
}

// withdraw takes one hedge, if there is one.
func (b *budget) withdraw() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.balance+margin < 1 {
		return false
	}
	b.balance--
	return true
}

// inHand returns the number of whole hedges.
func (b *budget) inHand() float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return math.Floor(b.balance + margin)
}
