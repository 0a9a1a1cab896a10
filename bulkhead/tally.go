package bulkhead

import (
	"math"
	"time"
)

// A tally sums up the latencies of some calls, in seconds.
type tally struct {
	calls        float64
	stuck        float64 // of those, the ones that were cut off in the dependency's queue
	sum, squares float64
	quickest     float64
}

func (t *tally) add(took float64, stuck bool) {
	if t.calls == 0 || took < t.quickest {
		t.quickest = took
	}
	t.calls++
	t.sum += took
	t.squares += took * took
	if stuck {
		t.stuck++
	}
}

// useful is the number of calls that the dependency got to in time.
func (t *tally) useful() float64 { return t.calls - t.stuck }

// stalled reports whether the dependency has all but stopped answering in time.
func (t *tally) stalled() bool { return t.stuck > t.calls/2 }

// latency is the mean. It is never 0, even if the clock is too coarse to tell.
func (t *tally) latency() float64 { return max(t.sum/t.calls, 1e-6) }

// spread is the variance over the square of the mean.
func (t *tally) spread() float64 {
	return max(0, t.squares/t.calls/(t.latency()*t.latency())-1)
}

// noise is the standard error of the mean, as a share of the mean.
func (t *tally) noise() float64 { return math.Sqrt(t.spread() / t.calls) }

// slowerThan reports whether the mean is above latency by more than its noise.
func (t *tally) slowerThan(latency float64) bool { return t.latency()*(1-t.noise()) > latency }

// blend moves a running mean towards x by weight, at most 1. The first x is the mean.
func blend(mean, x, weight float64) float64 {
	if mean == 0 {
		return x
	}
	return mean + (x-mean)*min(weight, 1)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
