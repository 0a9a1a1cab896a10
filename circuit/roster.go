package circuit

import (
	"cmp"
	"slices"
	"time"
)

// A roster lists calls in flight, in the order of their serials.
type roster []entry

type entry struct {
	ticket
	since time.Time
}

// maxListed bounds a roster's memory, and the work of a removal, when calls never
// report. Further calls are not listed, and count only when they end.
const maxListed = 10_000

// find returns the number of calls before serial, and whether it is listed itself.
func (r roster) find(serial uint64) (int, bool) {
	return slices.BinarySearchFunc(r, serial, func(e entry, serial uint64) int { return cmp.Compare(e.serial, serial) })
}

func (r *roster) add(now time.Time, t ticket) {
	i, _ := r.find(t.serial)
	*r = slices.Insert(*r, i, entry{t, now})
}

// remove reports whether the call was listed.
func (r *roster) remove(t ticket) bool {
	i, found := r.find(t.serial)
	if found && i == 0 {
		*r = (*r)[1:] // the usual case, which need not move the rest
	} else if found {
		*r = slices.Delete(*r, i, i+1)
	}
	return found
}

// due reports whether the first call has been listed for at least d.
func (r roster) due(now time.Time, d time.Duration) bool {
	return len(r) > 0 && now.Sub(r[0].since) >= d
}

// expire drops the calls that have been listed for at least d.
func (r *roster) expire(now time.Time, d time.Duration) {
	for r.due(now, d) {
		*r = (*r)[1:]
	}
}

// restart treats every call as if it had been listed now.
func (r roster) restart(now time.Time) {
	for i := range r {
		r[i].since = now
	}
}
