package batch

import (
	"cmp"
	"time"

	"github.com/resilience/resilience"
)

const (
	// firstLimit is the concurrency at the start. More would flood a small
	// dependency, and less would add round trips to every small batch.
	firstLimit = 4
	// Overload multiplies the limit by cut. A deeper cut leaves the dependency idle,
	// and a shallower one keeps it overloaded for more round trips.
	cut = 0.7
	// An answer adds 1 to the limit, but only slowGrowth above where it was last cut
	// to. Faster is refused more often, and slower misses capacity that comes back.
	slowGrowth = 0.05
	// A timeout is overload if the last answer took over 1/slowAnswer as long. With less,
	// a queue grows unchecked. With more, a few items that hang slow all the others.
	slowAnswer = 3
	// This many items in a row with no answer are an outage. Fewer would happen by
	// chance, and each one more is a write lost to every outage.
	outageStreak = 10
	// In an outage a pause is 1/pauseShare of the silence so far, within these bounds.
	// Shorter pauses use up items as probes, and longer ones notice recovery late.
	pauseShare         = 4
	minPause, maxPause = 250 * time.Millisecond, 5 * time.Second
)

// roundWaits are the waits before a failed item's further rounds. More rounds would
// multiply the attempts on a bad item, and shorter waits would fall in the same blip.
var roundWaits = [...]time.Duration{2 * time.Second, 4 * time.Second}

// A round is what one call through the policy means for its item and for the pace.
type round struct {
	serial   int // rounds are numbered from 1, as they begin
	kind     resilience.Kind
	hasValue bool // the function's or a fallback's
	refused  bool // told to come back later
	overload bool // a sign of too much concurrency
	timedOut bool // which is such a sign too, if answers have been slow
	took     time.Duration
	again    bool          // another round is safe, and may help
	hint     time.Duration // the wait that was asked for, or 0
}

// setbacks counts an item's rounds that were followed by another.
type setbacks struct {
	failures, refusals int
	failedAt           int // the serial of the first that failed
}

// after returns how long the item rests after r, or false if r is its result.
func (s *setbacks) after(r round) (time.Duration, bool) {
	switch {
	case r.again && r.refused:
		s.refusals++
		return cmp.Or(r.hint, min(minPause*time.Duration(s.refusals), maxPause)), true
	case r.again && s.failures < len(roundWaits):
		s.failures, s.failedAt = s.failures+1, cmp.Or(s.failedAt, r.serial)
		return max(r.hint, roundWaits[s.failures-1]), true
	}
	return 0, false
}

// A pace decides how many items may run, and when. It has no lock, timer or clock.
type pace struct {
	limit, ceiling float64
	cutTo          float64       // the limit after the last cut
	begun          int           // the serial of the newest round
	cutAt          int           // and what it was at that cut: rounds then in flight cannot cause another
	workedAt       int           // the serial of the newest round that was answered
	streak         int           // items begun after that one which got no answer
	streakAt       int           // the serial of the first of those
	silence        time.Duration // spent with items in hand since the last answer
	latency        time.Duration // of the last answer
	pausedUntil    time.Time
}

func newPace(workers int) pace {
	ceiling := float64(workers)
	return pace{limit: min(firstLimit, ceiling), ceiling: ceiling, cutTo: ceiling}
}

func (p *pace) outage() bool { return p.streak >= outageStreak }

// admits reports whether a round may start while busy slots are taken.
func (p *pace) admits(now time.Time, busy int) bool {
	return busy < int(p.limit) && !now.Before(p.pausedUntil)
}

// record takes in a round that has ended. Only an item's first setback can cut the
// limit or start an outage, since a later one may be the item's own fault.
func (p *pace) record(now time.Time, r round, first bool) {
	overload := r.overload || r.timedOut && p.latency > r.took/slowAnswer
	if first && overload && r.serial > p.cutAt && !p.outage() {
		p.limit = max(p.limit*cut, 1)
		p.cutTo, p.cutAt = p.limit, p.begun
	}
	if r.kind == resilience.KindAnswer || r.kind == resilience.KindContention {
		p.silence, p.latency = 0, r.took
		if p.outage() && r.serial < p.streakAt {
			return // it was accepted before the outage, so it does not show that it is over
		}
		growth := 1.0
		if p.limit >= p.cutTo {
			growth = slowGrowth
		}
		p.limit, p.workedAt = min(p.limit+growth, p.ceiling), max(p.workedAt, r.serial)
		p.streak, p.pausedUntil = 0, time.Time{}
		return
	}
	if r.hasValue { // a batch that fallbacks keep going is slowed, but not stalled
		p.silence = 0
	}
	pause := min(max(p.silence/pauseShare, minPause), maxPause)
	if first && (r.refused || r.kind == resilience.KindFailure) && r.serial > p.workedAt {
		if p.streak++; p.streak == 1 {
			p.streakAt = r.serial
		}
		pause = max(pause, r.hint)
	}
	if p.outage() {
		p.limit, p.pausedUntil = 1, now.Add(pause)
	}
}

// blamesItem reports whether a silence is the fault of bad items: the dependency was
// answering after the item with these setbacks first failed, and there is no outage.
func (p *pace) blamesItem(s setbacks) bool {
	return s.failures > 0 && s.failedAt < p.workedAt && !p.outage() && p.silence >= roundWaits[0]
}
