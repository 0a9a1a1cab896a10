package keyed

import (
	"cmp"
	"math"
	"slices"

	"github.com/resilience/resilience"
)

// A class is what an entry's Status was when a search for a victim last asked.
// Calls leave it alone: if each reset it, every search would have to ask all the
// busy keys that get traffic.
type class uint8

const (
	healthy class = iota // or never asked
	degraded
	busy
	classes
)

// secondLook is how many set-aside keys of each class a search asks again. More
// would slow every new key of a full Set; fewer would overlook recovered keys.
const secondLook = 32

// search is where to look for a victim, in order, and at how many entries:
//
//   - one busy and one degraded entry, in case they have recovered since;
//   - every healthy one. Those found otherwise change class, so a long pass is
//     not repeated;
//   - more of the busy and degraded ones, before a degraded key is evicted or
//     the call is rejected.
var search = [...]struct {
	class class
	most  int
}{{busy, 1}, {degraded, 1}, {healthy, math.MaxInt}, {busy, secondLook}, {degraded, secondLook}}

// A victim is an idle entry as it was when a search saw it.
type victim[K comparable] struct {
	entry *entry[K]
	used  uint64
	class class
}

// untouched reports whether what was seen still holds: the entry is there, and
// has had no call since. The caller holds Set.mu.
func (v victim[K]) untouched() bool {
	return v.entry != nil && v.entry.next != nil && v.entry.used == v.used
}

// findVictim returns the first healthy entry that it meets, or else the least
// recently used of the degraded ones, or none. It also reports whether other
// calls got in its way, in which case another search may do better.
func (s *Set[K]) findVictim() (best victim[K], raced bool) {
	for _, step := range search {
		for range min(step.most, s.count(step.class)) {
			v, ok := s.inspect(step.class)
			switch {
			case !ok:
				raced = true
			case v.class == healthy:
				return v, false
			case v.class == degraded && (best.entry == nil || v.used < best.used):
				best = v
			}
		}
	}
	return best, raced
}

// evict removes an idle entry. The caller holds Set.mu.
func (s *Set[K]) evict(e *entry[K]) {
	s.idle[e.class].remove(e)
	delete(s.entries, e.key)
}

// trim evicts the keys that a lowered limit has no room for, as far as it can.
func (s *Set[K]) trim() {
	for s.evictIfOver() {
		switch v, _ := s.findVictim(); {
		case v.entry == nil:
			return
		case v.class == healthy:
			s.evictIfOver(v)
		default: // only degraded keys are left, and one search for each would take long
			s.evictIfOver(s.rank(degraded)...)
		}
	}
}

// rank inspects every entry of a class, and returns those that may be evicted, in
// the order in which they should be.
func (s *Set[K]) rank(c class) (victims []victim[K]) {
	for range s.count(c) {
		if v, ok := s.inspect(c); ok && v.class != busy {
			victims = append(victims, v)
		}
	}
	slices.SortFunc(victims, func(a, b victim[K]) int { return cmp.Or(cmp.Compare(a.class, b.class), cmp.Compare(a.used, b.used)) })
	return victims
}

// evictIfOver evicts victims while there are too many keys, and reports whether
// there still are.
func (s *Set[K]) evictIfOver(victims ...victim[K]) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range victims {
		if len(s.entries) > s.maxKeys && v.untouched() {
			s.evict(v.entry)
		}
	}
	return len(s.entries) > s.maxKeys
}

func (s *Set[K]) count(c class) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.idle[c].len
}

// inspect asks the first entry of a class for its Status, and files it under the
// answer. It returns false if another call got there first.
func (s *Set[K]) inspect(c class) (victim[K], bool) {
	s.mu.Lock()
	e := s.idle[c].front()
	if e == nil {
		s.mu.Unlock()
		return victim[K]{}, false
	}
	// To the back first, so that neither a concurrent search nor, if Status
	// panics, every later one stops at this entry.
	s.file(e, c)
	v := victim[K]{entry: e, used: e.used}
	s.mu.Unlock()

	v.class = classOf(e.pipeline.Status())

	s.mu.Lock()
	defer s.mu.Unlock()
	if !v.untouched() {
		return v, false
	}
	s.file(e, v.class)
	return v, true
}

func (s *Set[K]) file(e *entry[K], c class) {
	s.idle[e.class].remove(e)
	e.class = c
	s.idle[c].push(e)
}

func classOf(s resilience.Status) class {
	switch {
	case s.Busy:
		return busy
	case s.Degraded:
		return degraded
	}
	return healthy
}
