package balance

import (
	"math"
	"time"
)

const (
	// forgetTime is the time constant with which an idle endpoint's record fades.
	// If shorter, a dead endpoint is tried, and fails a call, more often. If longer,
	// one that has recovered waits longer for its share.
	forgetTime = 2 * time.Second
	// Each result moves a mean at least this far toward itself. If larger, chance
	// makes a healthy endpoint look bad. If smaller, more calls meet a new fault.
	latencyWeight = 0.1
	failureWeight = 0.04

	// Latencies below minLatency count as equal. With less, noise sends all of a light
	// load to one endpoint. With more, a nearer one is not preferred.
	minLatency = float64(time.Millisecond)

	// An endpoint is failing from this share of failures, and is reported as
	// recovered below recoveredShare. The gap keeps the log quiet.
	failingShare   = 0.15
	recoveredShare = 0.05
	// The cost is divided by (1 + failureSlack - failure share) to the power of
	// failurePower. With a lower power, an endpoint that fails at once wins by
	// having nothing in flight. The slack keeps dead endpoints comparable.
	failurePower = 4
	failureSlack = 0.02

	// A stream proves its endpoint healthy once it has lasted twice as long as
	// recent failures took, and at least minProof. The longest failure fades with
	// the time constant outlierTime. If that is shorter, streams that always break
	// late pass for healthy. If longer, one such break delays the next recovery.
	minProof    = 250 * time.Millisecond
	outlierTime = 10 * time.Minute

	// shareTime is the time constant of what a snapshot shows, which only people read.
	shareTime = 10 * time.Second
)

// A fading is a number that decays from when it was set.
type fading struct {
	value float64
	at    time.Time
}

// kept returns the part of f that still counts at now.
func (f fading) kept(now time.Time, constant time.Duration) float64 {
	return math.Exp(-float64(max(now.Sub(f.at), 0)) / float64(constant))
}

func (f fading) left(now time.Time, constant time.Duration) float64 {
	return f.value * f.kept(now, constant)
}

// average makes f a moving average in which a sample takes the place of all that
// has faded. So one probe can undo a stale record.
func (f *fading) average(now time.Time, sample, leastWeight float64, constant time.Duration) {
	f.value += max(leastWeight, 1-f.kept(now, constant)) * (sample - f.value)
	f.at = now
}

// health is what is known about one endpoint. It has no lock and no clock.
type health struct {
	latency  fading // in nanoseconds; 0 until it is known
	failures fading // a share
	inFlight int

	// trial is the attempt that will next say how the endpoint is, or nil if it is
	// idle. The record does not fade meanwhile, or an endpoint that hangs would
	// look better the longer it hung.
	trial          *try
	longestFailure fading // in nanoseconds

	asideUntil time.Time
	reported   bool // as failing

	attempts fading
}

// A try is one attempt, as its endpoint's health sees it.
type try struct {
	start     time.Time
	streaming bool // its first item has come
}

func (h *health) begin(now time.Time, t *try) {
	t.start = now
	h.inFlight++
	if h.trial == nil {
		h.trial = t
	}
}

func (h *health) end(t *try) {
	h.inFlight--
	if h.trial == t {
		h.trial = nil
	}
}

func (h *health) countAttempt(now time.Time) {
	h.attempts = fading{h.attempts.left(now, shareTime) + 1, now}
}

// failureMemory is the time constant of the failure share. It is up to twice forgetTime,
// since at a call a second every probe of a dead endpoint is a large part of them.
func (h *health) failureMemory() time.Duration {
	return time.Duration(float64(forgetTime) * (1 + h.failures.value))
}

func (h *health) succeed(now time.Time) { h.failures.average(now, 0, failureWeight, h.failureMemory()) }

func (h *health) fail(now time.Time, took time.Duration) {
	h.failures.average(now, 1, failureWeight, h.failureMemory())
	h.longestFailure = fading{max(float64(took), h.longestFailure.left(now, outlierTime)), now}
	h.trial = nil // only an attempt that starts after this failure can show a recovery
}

// settle counts a trial stream as a success if it has outlived recent failures,
// since it may never end.
func (h *health) settle(now time.Time) {
	if t := h.trial; t != nil && t.streaming && now.Sub(t.start) > max(2*time.Duration(h.longestFailure.left(now, outlierTime)), minProof) {
		h.trial = nil
		h.succeed(now)
	}
}

// idleUntil returns the time up to which the record has faded.
func (h *health) idleUntil(now time.Time) time.Time {
	if h.trial != nil {
		return h.trial.start
	}
	return now
}

func (h *health) failureShare(now time.Time) float64 {
	return h.failures.left(h.idleUntil(now), h.failureMemory())
}

func (h *health) failing() bool { return h.failures.value >= failingShare }

// usable reports whether the endpoint is not failing, or is due for a probe.
func (h *health) usable(now time.Time) bool {
	return !h.failing() || h.trial == nil && h.failureShare(now) < failingShare
}

// cost is how bad a choice the endpoint is. Usual is the latency of all of them.
//
// A latency fades to half the usual one, so that an idle endpoint is tried. If it
// faded to 0, or a new endpoint started there, no number of calls in flight could
// outweigh that, and one endpoint would get a whole burst.
func (h *health) cost(now time.Time, usual float64) float64 {
	latency := usual / 2
	if known := h.latency.value; known > 0 {
		latency = min(latency, known)
		latency += (known - latency) * h.latency.kept(h.idleUntil(now), forgetTime)
	}
	return max(latency, minLatency) * float64(h.inFlight+1) / math.Pow(1+failureSlack-h.failureShare(now), failurePower)
}
