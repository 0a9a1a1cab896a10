package resiliencedebug

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	bucketWidth   = 5 * time.Second
	buckets       = 60
	window        = buckets * bucketWidth
	recentBuckets = 6
	recent        = recentBuckets * bucketWidth // what a pipeline's health is judged on
	maxErrorTypes = 8                           // in a bucket
)

// An ending is how a call ended.
type ending int

const (
	served       ending = iota // the dependency answered, if only with an expected error
	failed                     // it failed, timed out, said "not now" or met contention
	rejected                   // a policy did not let the call through
	inconclusive               // the caller left, or the request could not be sent
	endings
)

// A tally counts the calls and events of a stretch of time.
type tally struct {
	calls   [endings]int64
	actions [len(actions)]int64
}

func (t *tally) bad() int64    { return t.calls[failed] + t.calls[rejected] }
func (t *tally) judged() int64 { return t.bad() + t.calls[served] }

func (t *tally) mostlyBad() bool { return t.bad() > 0 && t.bad()*2 >= t.judged() }
func (t *tally) someBad() bool   { return t.bad() > 0 && t.bad()*100 >= t.judged() }

// oftenRetried finds trouble that retries hide from callers.
func (t *tally) oftenRetried() bool {
	return t.actions[actionRetry] > 0 && t.actions[actionRetry]*10 >= t.judged()
}

func sum(tallies []tally) (all tally) {
	for _, t := range tallies {
		for i, n := range t.calls {
			all.calls[i] += n
		}
		for i, n := range t.actions {
			all.actions[i] += n
		}
	}
	return all
}

// A bucket is one bar of the chart. traffic.mu guards all but slot and calls.
type bucket struct {
	slot     int64 // its start, in bucket widths since 1970
	calls    [endings]atomic.Int64
	actions  [len(actions)]int64
	errors   map[string]int64
	firstBad time.Time // of its first failure, rejection or retry
}

func (b *bucket) tally() tally {
	t := tally{actions: b.actions}
	for i := range b.calls {
		t.calls[i] = b.calls[i].Load()
	}
	return t
}

func (b *bucket) markBad() {
	if b.firstBad.IsZero() {
		b.firstBad = time.Now().UTC()
	}
}

func slotOf(t time.Time) int64 { return t.UnixNano() / int64(bucketWidth) }

// A spell is a run of bad buckets. It remembers when trouble began after the
// chart has forgotten.
type spell struct {
	since time.Time // zero if there is none
	last  int64     // the slot of its latest bad bucket
}

// after returns s once b is counted. A spell is ended by good calls, or by no
// calls for the whole window: a dependency that is seldom called is still down
// between calls.
func (s spell) after(b *bucket, bad bool) spell {
	gap := b.slot - s.last
	if gap > buckets || !bad && gap > recentBuckets {
		s = spell{}
	}
	if bad {
		s = spell{cmp.Or(s.since, b.firstBad), b.slot}
	}
	return s
}

type spells struct{ degraded, failing spell }

func (s spells) after(b *bucket) spells {
	if b == nil {
		return s
	}
	t := b.tally()
	return spells{s.degraded.after(b, t.someBad() || t.oftenRetried()), s.failing.after(b, t.mostlyBad())}
}

// start returns when trouble of that gravity began. An outage includes the
// decline that led to it, but not errors that had long been the norm.
func (s spells) start(h health) time.Time {
	if h == failing && s.failing.since.Sub(s.degraded.since) > window {
		return s.failing.since
	}
	return s.degraded.since
}

// traffic counts a pipeline's calls over the window. A call that goes well takes
// no lock, unless it is the first of its bucket.
type traffic struct {
	current atomic.Pointer[bucket]
	streams atomic.Int64 // that have started and not yet ended

	mu     sync.Mutex
	ring   [buckets]*bucket
	spells spells // up to the bucket before current
}

func (t *traffic) add(e ending) {
	b := t.current.Load()
	if b == nil || b.slot != slotOf(time.Now()) {
		t.mu.Lock()
		b = t.present()
		t.mu.Unlock()
	}
	b.calls[e].Add(1)
}

func (t *traffic) addTrouble(e ending, errorType string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.present()
	b.calls[e].Add(1)
	b.markBad()
	if errorType == "" {
		return
	}
	if b.errors[errorType] == 0 && len(b.errors) >= maxErrorTypes {
		errorType = "other"
	}
	b.errors[errorType]++
}

func (t *traffic) addEvent(name string) {
	i := slices.IndexFunc(actions[:], func(a action) bool { return a.event == name })
	if i < 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.present()
	b.actions[i]++
	if i == actionRetry {
		b.markBad()
	}
}

// present returns the bucket of this moment. The caller holds mu.
func (t *traffic) present() *bucket {
	b, slot := t.current.Load(), slotOf(time.Now())
	if b == nil || b.slot != slot {
		t.spells = t.spells.after(b)
		b = &bucket{slot: slot, errors: make(map[string]int64)}
		t.ring[slot%buckets] = b
		t.current.Store(b)
	}
	return b
}

// A trafficReport is a copy of traffic at one moment.
type trafficReport struct {
	start   time.Time
	tallies [buckets]tally // oldest first
	errors  []errorCount   // commonest first
	spells  spells
	streams int64
}

func (t *traffic) report(now time.Time) *trafficReport {
	first := slotOf(now) - buckets + 1
	r := &trafficReport{start: time.Unix(0, first*int64(bucketWidth)).UTC(), streams: t.streams.Load()}
	byType := make(map[string]int64)

	t.mu.Lock()
	r.spells = t.spells.after(t.current.Load())
	for _, b := range t.ring {
		if b != nil && b.slot >= first && b.slot < first+buckets {
			r.tallies[b.slot-first] = b.tally()
			for name, n := range b.errors {
				byType[name] += n
			}
		}
	}
	t.mu.Unlock()

	for _, name := range slices.Sorted(maps.Keys(byType)) {
		r.errors = append(r.errors, errorCount{name, byType[name]})
	}
	slices.SortStableFunc(r.errors, func(a, b errorCount) int { return cmp.Compare(b.Calls, a.Calls) })
	return r
}

// last adds up the newest n buckets. Open streams count as served, or a few that
// break among many that last would look like an outage.
func (r *trafficReport) last(n int) tally {
	t := sum(r.tallies[buckets-n:])
	t.calls[served] += r.streams
	return t
}
