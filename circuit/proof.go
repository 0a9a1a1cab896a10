package circuit

import (
	"math"
	"slices"
	"time"
)

// A call that is still running counts as a success once it has outlived the recent
// failures. Otherwise good news would take as long as the calls do.
const (
	// recentFailures is how many are remembered. With fewer, a few quick errors
	// hide a hang. With more, one slow failure delays recovery for longer.
	recentFailures = 10
	// proofFactor is the margin over the longest of them. With less, a failure that
	// is a little slower passes for a success. With more, traffic returns later.
	proofFactor = 2
	// minProof does the same for quick failures, which a pause or a retry can double.
	minProof = 250 * time.Millisecond
	// A stream that lasts for longStream counts as a success, however it ends. With
	// less, streams that all break late open no circuit. With more, watches that a
	// proxy cuts every hour do.
	longStream = 10 * time.Minute
	// maxStreamProof is enough while the circuit is not closed, or before any failure.
	// With more, one mass break of long streams shuts out their successors for longer.
	maxStreamProof = time.Minute
)

// A history has the lengths of the recent failures.
type history struct {
	count  int
	latest time.Time
	// For each failure: how long a call, and a stream that has started, must run to
	// count as a success. The second is 0 unless the failure was a broken stream.
	calls, streams [recentFailures]time.Duration
}

func (h *history) recent(now time.Time) bool {
	return h.count > 0 && now.Sub(h.latest) < troubleMemory
}

func (h *history) add(now time.Time, took time.Duration, stream bool) {
	if !h.recent(now) {
		*h = history{}
	}
	i := h.count % recentFailures
	h.count, h.latest = h.count+1, now
	h.calls[i], h.streams[i] = max(proofFactor*took, minProof), 0
	if stream {
		h.calls[i], h.streams[i] = min(h.calls[i], maxStreamProof), min(h.calls[i], longStream)
	}
}

// raisedBy reports whether a call that was cut off after took would lengthen the
// proof. Only such calls are recorded, or impatient callers would displace timeouts.
func (h *history) raisedBy(took time.Duration) bool { return proofFactor*took > slices.Max(h.calls[:]) }

// callProof is how long an adaptive breaker's call must run to count as a success.
// With no recent failure to outlive, as after Trip, it must end.
func (c *core) callProof(now time.Time) time.Duration {
	if !c.failures.recent(now) {
		return math.MaxInt64
	}
	return max(slices.Max(c.failures.calls[:]), c.streamProof(now))
}

// streamProof is how long a stream must run after its first item. While all is
// well there is no hurry, and one that breaks should count only as a failure.
func (c *core) streamProof(now time.Time) time.Duration {
	switch proof := slices.Max(c.failures.streams[:]); {
	case c.state != Closed:
		return min(proof, maxStreamProof)
	case c.failures.recent(now):
		return proof
	}
	return maxStreamProof
}
