package balance

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// draws is how many endpoints a choice compares. With two, one choice in three
	// among three replicas would miss the only healthy one.
	draws = 3
	// triedPenalty multiplies the cost of an endpoint that the call has tried. A
	// retry still goes back to it if all the others fail nearly every call.
	triedPenalty = 1000
)

// tried is the endpoints that one call has used. The balancer's lock guards it.
type tried[E comparable] struct {
	members []*member[E]
	room    [3]*member[E] // backs members, for the usual three attempts
}

func (t *tried[E]) has(m *member[E]) bool { return slices.Contains(t.members, m) }

func (t *tried[E]) add(m *member[E]) {
	if t.members == nil {
		t.members = t.room[:0]
	}
	if !t.has(m) {
		t.members = append(t.members, m)
	}
}

// A candidate is an endpoint as one choice sees it.
type candidate[E comparable] struct {
	*member[E]
	aside time.Duration // how much longer it has asked us to wait
	good  bool          // usable, not set aside, and new to the call
	order float64       // lower is better
}

func compare[E comparable](a, b candidate[E]) int {
	return cmp.Or(cmp.Compare(a.aside, b.aside), cmp.Compare(a.order, b.order))
}

// consider rates the endpoint at index i. The caller holds b.mu, as for all below.
func (b *Balancer[E]) consider(now time.Time, i int, t *tried[E]) candidate[E] {
	m := b.members[i]
	m.settle(now)
	c := candidate[E]{member: m, aside: max(m.asideUntil.Sub(now), 0), order: m.cost(now, b.latency.value)}
	c.good = c.aside == 0 && m.usable(now) && !t.has(m)
	if c.good && b.failover {
		c.order = float64(i - len(b.members)) // below any cost
	} else if t.has(m) {
		c.order *= triedPenalty
	}
	return c
}

// choose returns the endpoint for an attempt. It looks at all of them only if a
// quick look finds no good one.
func (b *Balancer[E]) choose(now time.Time, t *tried[E]) *member[E] {
	n := len(b.members)
	if b.failover {
		for i := range n {
			if c := b.consider(now, i, t); c.good {
				return c.member
			}
		}
	} else if n > draws {
		var best candidate[E]
		for range draws {
			if c := b.consider(now, rand.IntN(n), t); c.good && (!best.good || c.order < best.order) {
				best = c
			}
		}
		if best.good {
			return best.member
		}
	}
	first := rand.IntN(n) // so that ties are spread
	best := b.consider(now, first, t)
	for i := 1; i < n; i++ {
		if c := b.consider(now, (first+i)%n, t); compare(c, best) < 0 {
			best = c
		}
	}
	return best.member
}

// ranked returns every endpoint but except, the best first.
func (b *Balancer[E]) ranked(now time.Time, t *tried[E], except *member[E]) []candidate[E] {
	all := make([]candidate[E], 0, len(b.members))
	for i, m := range b.members {
		if m != except {
			all = append(all, b.consider(now, i, t))
		}
	}
	slices.SortFunc(all, compare)
	return all
}

// nextFree returns how long it is until an endpoint other than except is not set
// aside, or false if there is no other.
func (b *Balancer[E]) nextFree(now time.Time, except *member[E]) (wait time.Duration, ok bool) {
	for _, m := range b.members {
		if aside := max(m.asideUntil.Sub(now), 0); m != except && (!ok || aside < wait) {
			if wait, ok = aside, true; wait == 0 {
				break
			}
		}
	}
	return wait, ok
}
