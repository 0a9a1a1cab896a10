package resiliencedebug

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/circuit"
)

const (
	maxEventNames = 32
	eventsPerName = 5
	maxKeyRecords = 10_000
)

// An eventLog keeps the latest events of each name apart, so that a flood of
// rejections cannot push out the opening that caused it.
type eventLog struct {
	mu     sync.Mutex
	byName map[string][]eventView // oldest first
}

func (l *eventLog) add(e eventView) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = make(map[string][]eventView)
	}
	name := e.Name
	if l.byName[name] == nil && len(l.byName) >= maxEventNames && name != eventControl {
		name = "" // further names share one list
	}
	list := l.byName[name]
	if i := slices.IndexFunc(list, e.repeats); i >= 0 {
		e.First, e.Count = list[i].First, list[i].Count+1
		list = slices.Delete(list, i, i+1)
	} else if len(list) == eventsPerName {
		list = slices.Delete(list, 0, 1)
	}
	l.byName[name] = append(list, e)
}

// repeats reports whether e is counted with an earlier event rather than listed.
func (e eventView) repeats(earlier eventView) bool {
	return e.Name == earlier.Name && e.Key == earlier.Key && e.Message == earlier.Message && e.Error == earlier.Error &&
		e.Last.Sub(earlier.Last) < recent
}

// report returns the events, newest first.
func (l *eventLog) report() []eventView {
	l.mu.Lock()
	all := slices.Concat(slices.Collect(maps.Values(l.byName))...)
	l.mu.Unlock()
	slices.SortFunc(all, func(a, b eventView) int {
		return cmp.Or(b.Last.Compare(a.Last), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key, b.Key))
	})
	return all
}

// A keyRecord is what events have said about one key's trouble. The policies
// outside any keyed set have the empty key.
type keyRecord struct {
	opened      time.Time // when its circuit opened or was forced, or zero
	probed      bool      // since it last opened, it has announced that it is half-open
	first, last time.Time // of its latest run of warnings and errors
	count       int64     // of the events in that run
	event       string    // the name of the last of them
}

// recoveries are the events that end a key's trouble.
var recoveries = map[string]bool{circuit.EventClosed: true, circuit.EventReset: true, balance.EventRecovered: true}

// A keyLog knows since when each key has been in trouble, which policies do not.
type keyLog struct {
	mu      sync.Mutex
	records map[string]keyRecord
	swept   int64 // the slot of the latest sweep
}

func (l *keyLog) add(e eventView) {
	ofCircuit := strings.HasPrefix(e.Name, "circuit.")
	if !ofCircuit && !recoveries[e.Name] && (e.Level < slog.LevelWarn && e.Error == "" || e.Name == eventControl) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	r, known := l.records[e.Key]
	if recoveries[e.Name] {
		if known { // the record stays, so that the page still says which key it was
			r.opened, r.event = time.Time{}, e.Name
			l.records[e.Key] = r
		}
		return
	}
	if !known && !l.makeRoom(e.Last) {
		return
	}
	if e.Last.Sub(r.last) > recent {
		r.first, r.count = e.Last, 0
	}
	r.last, r.count, r.event = e.Last, r.count+1, e.Name
	if e.Name == circuit.EventHalfOpen || e.Name == circuit.EventOpened || e.Name == circuit.EventTripped {
		r.probed = e.Name == circuit.EventHalfOpen
	}
	if ofCircuit && r.opened.IsZero() {
		r.opened = e.Last
	}
	l.records[e.Key] = r
}

// makeRoom drops quiet keys from a full log, at most once a bucket, since a call
// is waiting. It reports whether there is room for another key.
func (l *keyLog) makeRoom(now time.Time) bool {
	if l.records == nil {
		l.records = make(map[string]keyRecord)
	}
	if len(l.records) >= maxKeyRecords && l.swept != slotOf(now) {
		l.swept = slotOf(now)
		maps.DeleteFunc(l.records, func(_ string, r keyRecord) bool {
			quiet := now.Sub(r.last)
			return quiet > window || quiet > recent && r.opened.IsZero()
		})
	}
	return len(l.records) < maxKeyRecords
}

func (l *keyLog) get(key string) keyRecord {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records[key]
}
