package resiliencefleet

import (
	"sync"
	"time"
)

// maxShares bounds the memory that shares take when a keyed set goes through
// many names during an outage. Each time it is reached, every share is emptied.
const maxShares = 10_000

// shares are the buckets from which a member grants itself tokens while the store
// is down, one for each name. The fleet owns them, so that a limiter which is
// made again, as by a keyed set, finds what the last one left.
type shares struct {
	mu        sync.Mutex
	byName    map[string]*share
	emptiedAt time.Time
}

// with calls use with the share of this name, for an outage that began at since.
// A share starts empty, because the fleet may just have spent the store's burst.
func (all *shares) with(name string, since time.Time, use func(*share)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.byName[name]
	if s == nil || s.at.Before(since) {
		if s == nil && len(all.byName) == maxShares {
			clear(all.byName)
			all.emptiedAt = time.Now()
		}
		s = &share{at: latest(since, all.emptiedAt)}
		all.byName[name] = s
	}
	use(s)
}

// A share is one name's bucket. It has no lock or clock.
type share struct {
	level   float64
	at      time.Time
	granted float64 // since the store was last told
}

// A part is one member's part of a quota.
type part struct {
	quota
	members float64
}

// levelAt may be up to the whole burst, so that a call of any weight can save up.
func (s *share) levelAt(t time.Time, p part) float64 {
	return min(p.burst, s.level+p.rate/p.members*max(t.Sub(s.at), 0).Seconds())
}

func (s *share) take(now time.Time, tokens float64, p part) bool {
	if s.levelAt(now, p) < tokens {
		return false
	}
	s.level, s.at = min(s.levelAt(now, p), max(tokens, p.burst/p.members)), latest(s.at, now)
	s.charge(now, tokens, p)
	return true
}

// charge takes tokens even if that leaves a debt, or gives them back if negative.
func (s *share) charge(now time.Time, tokens float64, p part) {
	s.level, s.at, s.granted = s.levelAt(now, p)-tokens, latest(s.at, now), max(s.granted+tokens, 0)
}

// repay returns how much of its part of the burst the member has spent. The
// store is charged that, since its own bucket filled up during the outage.
func (s *share) repay(now time.Time, p part) float64 {
	owed := min(max(p.burst/p.members-s.levelAt(now, p), 0), s.granted)
	s.granted = 0
	return owed
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
