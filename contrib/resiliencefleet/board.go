package resiliencefleet

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// trustFor is how long a copy of the board is believed without word from the
// store. After that no entry holds a circuit open.
const trustFor = 2 * time.Second

// A board is this process's copy of the store's list of what is open, forced or
// paused. It learns from polls, and from the answers to its own changes.
type board struct {
	mu      sync.Mutex
	entries map[string]entry
	// The fields that this process has changed since the latest poll began. What
	// that poll brings may be older.
	newer   map[string]entry
	unread  bool // whether it has changed any since the whole board was read
	heardAt time.Time
}

// get returns the zero entry for one that has expired or is not to be believed.
func (b *board) get(field string, now time.Time) entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[field]; e.expires.After(now) && now.Sub(b.heardAt) < trustFor {
		return e
	}
	return entry{}
}

func (b *board) set(field string, e entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unread = b.unread || e.epoch != b.entries[field].epoch
	b.entries[field], b.newer[field], b.heardAt = e, e, time.Now()
}

// beginPoll reports whether the board must be read even if its version is the
// same: a store that lost this process's change shows the version before it.
func (b *board) beginPoll() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.newer)
	return b.unread
}

// endPoll takes nil if the store's board had not changed. It reports whether a
// force has gone from the store that had neither ended nor been replaced.
func (b *board) endPoll(entries map[string]entry, version string) (forceLost bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if entries != nil {
		maps.Copy(entries, b.newer)
		// After a long silence, a reset may have come and gone. That leaves a version.
		certain := version == "" || now.Sub(b.heardAt) < trustFor
		for field, e := range b.entries {
			_, kept := entries[field]
			forceLost = forceLost || certain && !kept && e.state.forced() && e.expires.Sub(now) > commandTimeout
		}
		b.entries, b.unread = entries, len(b.newer) > 0
	}
	b.heardAt = now
	maps.DeleteFunc(b.entries, func(_ string, e entry) bool { return !e.expires.After(now) })
	return forceLost
}

func (b *board) forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.entries)
}

func (b *board) fields() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.entries))
}
