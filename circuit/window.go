package circuit

import (
	"time"

	"github.com/resilience/resilience/internal/rolling"
)

// A sample is one call in a window. The zero sample is a quick success.
type sample uint8

const (
	failed sample = 1 << iota
	slow
)

// A tally counts samples.
type tally struct{ calls, failures, slow int }

func (t *tally) add(s sample, n int) {
	t.calls += n
	if s&failed != 0 {
		t.failures += n
	}
	if s&slow != 0 {
		t.slow += n
	}
}

func (t tally) failureRate() float64 { return float64(t.failures) / float64(max(t.calls, 1)) }
func (t tally) slowRate() float64    { return float64(t.slow) / float64(max(t.calls, 1)) }

// A window holds the recent samples.
type window interface {
	// advance drops what is too old at now.
	advance(now time.Time)
	// add records n samples at the time of the last advance.
	add(s sample, n int)
	total() tally
}

func newWindow(r *rules) window {
	switch {
	case !r.sampled():
		return &countWindow{} // which holds nothing
	case r.countWindow > 0:
		return &countWindow{size: r.countWindow}
	}
	return &timeWindow{rolling.New[tally](r.window)}
}

type timeWindow struct{ rolling.Window[tally] }

func (w *timeWindow) advance(now time.Time) { w.Advance(now) }
func (w *timeWindow) add(s sample, n int)   { w.Current().add(s, n) }

func (w *timeWindow) total() (sum tally) {
	for _, t := range w.Buckets {
		sum = tally{sum.calls + t.calls, sum.failures + t.failures, sum.slow + t.slow}
	}
	return sum
}

type countWindow struct {
	size int
	ring []sample // grows to size, so that a breaker with few calls takes little memory
	next int
	sum  tally
}

func (*countWindow) advance(time.Time) {}
func (w *countWindow) total() tally    { return w.sum }

func (w *countWindow) add(s sample, n int) {
	for range min(n, w.size) {
		if w.next == len(w.ring) {
			w.ring = append(w.ring, 0)
		}
		if w.sum.calls == w.size {
			w.sum.add(w.ring[w.next], -1)
		}
		w.ring[w.next] = s
		w.sum.add(s, 1)
		w.next = (w.next + 1) % w.size
	}
}
