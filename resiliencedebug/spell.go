package resiliencedebug

import (
	"cmp"
	"sync/atomic"
	"time"
)

// recoveryProof is how many calls should have gone wrong, at a spell's rate, in a
// run of good ones that ends it. With fewer, luck passes for a recovery. With more,
// a dependency that is seldom called stays in trouble long after it is back.
const recoveryProof = 5

// A spell is a run of bad buckets. It remembers when trouble began after the
// chart has forgotten.
type spell struct {
	since, until time.Time // its first and latest bad moments, or zero if there is none
	bad, judged  int64     // its calls
	good         int64     // calls served in later buckets
}

// after returns s once b is counted. No calls for the whole window end a spell,
// but a shorter gap does not: a dependency is still down between calls.
func (s spell) after(b *bucket, t tally, bad bool) spell {
	if b.slot-slotOf(s.until) > buckets {
		s = spell{}
	}
	if bad {
		return spell{since: cmp.Or(s.since, b.firstBad), until: b.lastBad, bad: s.bad + t.bad(), judged: s.judged + s.good + t.judged()}
	}
	s.good += t.calls[served]
	return s
}

// grave tells an incident from a few stray failures.
func (s spell) grave() bool { return s.bad >= minBad && s.bad*10 >= s.judged }

// endedBy reports whether the good calls up to that slot have ended the spell.
func (s spell) endedBy(slot int64) bool {
	return s.good > 0 && slot-slotOf(s.until) > recentBuckets || s.grave() && s.good*s.bad >= recoveryProof*s.judged
}

type spells struct {
	degraded, failing spell // going on
	past              spell // the latest grave one that has ended
}

func (s spells) after(b *bucket) spells {
	if b == nil {
		return s
	}
	t := b.tally()
	s.degraded, s.failing = s.degraded.after(b, t, t.someBad() || t.oftenRetried()), s.failing.after(b, t, t.mostlyBad())
	if s.failing.endedBy(b.slot) {
		s.failing = spell{}
	}
	if s.degraded.endedBy(b.slot) {
		if s.degraded.grave() {
			s.past = s.degraded
		}
		s.degraded, s.failing = spell{}, spell{}
	}
	return s
}

// start returns when trouble of that gravity began. An outage includes the
// decline that led to it, but not errors that had long been the norm.
func (s spells) start(h health) time.Time {
	if h == failing && s.failing.since.Sub(s.degraded.since) > window {
		return s.failing.since
	}
	return s.degraded.since
}

// A rehearsal knows whether injected faults explain a pipeline's latest failure.
// The error cannot say, since injected latency ends in a real timeout.
type rehearsal struct {
	faults atomic.Int64
	last   atomic.Pointer[time.Time] // of a fault or its effect; nil after a real failure
}

func (r *rehearsal) addFault(now time.Time) {
	r.faults.Add(1)
	r.last.Store(&now)
}

// addFailure takes the count of faults from when the failed call began.
func (r *rehearsal) addFailure(faultsBefore int64) {
	if r.faults.Load() == faultsBefore {
		r.last.Store(nil)
	} else {
		r.last.Store(new(time.Now()))
	}
}

// explains reports whether the rehearsal caused the trouble that began at since.
func (r *rehearsal) explains(since, now time.Time) bool {
	last := r.last.Load()
	return last != nil && !since.IsZero() && !last.Before(since) && now.Sub(*last) < window
}
