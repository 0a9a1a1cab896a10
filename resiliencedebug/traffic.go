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
	slot    int64 // its start, in bucket widths since 1970
	calls   [endings]atomic.Int64
	actions [len(actions)]int64
	errors  map[string]int64

	firstBad, lastBad time.Time // of its failures, rejections and retries
}

func (b *bucket) tally() tally {
	t := tally{actions: b.actions}
	for i := range b.calls {
		t.calls[i] = b.calls[i].Load()
	}
	return t
}

func (b *bucket) markBad() {
	b.lastBad = time.Now().UTC()
	b.firstBad = cmp.Or(b.firstBad, b.lastBad)
}

func slotOf(t time.Time) int64 { return t.Unix() / int64(bucketWidth/time.Second) }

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

// latest adds up the calls by which health is judged, and says how far back they
// go. They start after the latest recovery. Open streams count as served, or a few
// that break among many that last would look like an outage.
func (r *trafficReport) latest() (calls tally, span time.Duration) {
	sinceRecovery := slotOf(r.start) + buckets - 1 - slotOf(r.spells.past.until)
	for _, n := range []int64{recentBuckets, buckets} { // it may just be called seldom
		if sinceRecovery > 0 {
			n = min(n, sinceRecovery)
		}
		calls, span = sum(r.tallies[buckets-n:]), time.Duration(n)*bucketWidth
		if calls.calls[served] += r.streams; calls.calls != (tally{}).calls {
			break
		}
	}
	return calls, span
}
