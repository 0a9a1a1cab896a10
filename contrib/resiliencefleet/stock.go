package resiliencefleet

import (
	"math"
	"time"

	"github.com/resilience/resilience/ratelimit"
)

const (
	// How late a waiting call may collect its token, at least and at most. Less
	// would lose tokens to late timers; more would let calls bunch together.
	minGrace, maxGrace = 25 * time.Millisecond, time.Second
	// How long the store's last answer is a reason not to ask it again. Less costs
	// commands under overload; more hides tokens that other members gave back.
	estimateLife = time.Second
	// A quota's key lasts a second longer than its bucket takes to fill. One that
	// goes within this part of that second has gone early.
	keyMargin = 500 * time.Millisecond
)

// A quota is a limiter's settings.
//
// A member may hold tokens for as long as it takes to earn spare of them. The
// store keeps spare out of the burst, so tokens held and tokens granted afresh
// never add up to more than the burst.
type quota struct{ rate, burst, spare float64 }

func newQuota(perSecond float64, burst int) quota {
	q := quota{perSecond, float64(burst), math.Floor(min(perSecond/10, float64(burst)/2))}
	if q.spare < 2 { // not worth a part of the burst
		q.spare = 0
	}
	return q
}

func (q quota) leaseLife() time.Duration { return seconds(q.spare / q.rate) }

// A lease is tokens that the store has granted.
type lease struct {
	tokens      float64
	from, until time.Time
	// The calls that were waiting for the tokens may collect them until this
	// time, even if the lease is shorter than a round trip or a timer's lateness.
	// It is zero once they have.
	collectBy time.Time
}

// at returns the tokens that can be used at t or later.
func (l *lease) at(t time.Time) float64 {
	if t.After(l.until) && t.After(l.collectBy) {
		return 0
	}
	return l.tokens
}

// A stock is the tokens that a member has from the store, and what it knows of
// the rest. It has no lock or clock, and sends no command.
type stock struct {
	quota
	lease lease

	level     float64 // in the store, at heardAt
	heardAt   time.Time
	keptUntil time.Time // the store should have the quota's key until then
	pace      float64   // the tokens a second that this member can expect
	unsettled float64   // from Settle, and not yet in level; negative for a refund

	recent   float64 // tokens taken, decaying to those of one lease's life
	recentAt time.Time
}

func (s *stock) take(now time.Time, tokens float64) bool {
	l := &s.lease
	if now.Before(l.from) || l.at(now) < tokens {
		return false
	}
	if now.After(l.until) {
		l.until = now // for the calls that are served at this instant
	}
	l.tokens, l.collectBy = l.tokens-tokens, time.Time{}
	s.recent, s.recentAt = s.recentlyTaken(now)+tokens, now
	return true
}

func (s *stock) recentlyTaken(now time.Time) float64 {
	if s.spare == 0 || s.recent == 0 {
		return 0
	}
	return s.recent * math.Exp(-now.Sub(s.recentAt).Seconds()/s.spare*s.rate)
}

// storeLevel returns what the store would have at t if no other member used it.
func (s *stock) storeLevel(t time.Time) float64 {
	if s.heardAt.IsZero() {
		return s.burst
	}
	return min(s.burst, s.level+s.rate*max(t.Sub(s.heardAt), 0).Seconds()-s.unsettled)
}

// levelIfLost returns the level for the store to start from if it has no key for
// the quota. That is a full bucket only if the key has had time to expire. Otherwise
// the member counts on its part of the rate, as if the store were down, so that a
// store which evicts the key again and again does not refill the bucket each time.
func (s *stock) levelIfLost(now time.Time, members int) float64 {
	if s.heardAt.IsZero() || !now.Before(s.keptUntil) {
		return s.burst
	}
	return s.level + s.rate/float64(members)*now.Sub(s.heardAt).Seconds()
}

// delay estimates how long after t the member will have had this many tokens.
func (s *stock) delay(t time.Time, tokens float64) time.Duration {
	level, pace := s.storeLevel(t), s.pace
	if s.heardAt.IsZero() || t.Sub(s.heardAt) > estimateLife && t.After(s.lease.from) {
		level, pace = s.burst, s.rate // another member's settings may be kinder, so ask
	}
	ready := max(s.lease.from.Sub(t), 0)
	short := tokens - s.lease.at(t) - max(level, 0)
	if short <= 0 {
		return ready
	}
	return max(ready, seconds(max(-level, 0)/s.rate+short/pace))
}

// order returns what to ask the store for, unless it is too soon to ask.
func (s *stock) order(now time.Time, d ratelimit.Demand, members int) (order, bool) {
	need := float64(d.Tokens)
	if now.Before(s.lease.from) || s.delay(now, need) > d.Patience {
		return order{}, false
	}
	o := order{
		quota: s.quota, fair: s.spare / float64(members), need: need, waiting: float64(d.Total),
		extra: math.Floor(min(s.spare, s.recentlyTaken(now)/2)), patience: d.Patience,
	}
	if !now.After(s.lease.until) {
		o.unspent = s.lease.tokens
	}
	s.lease.tokens = 0
	return o, true
}

// receive takes the answer to an order, and reports whether the store had lost the
// quota's key. The store made the grant at some time between sent and now, so the
// lease starts from the later and ends from the earlier.
func (s *stock) receive(sent, now time.Time, o order, g grant, members int) (keyLost bool) {
	keyLost = g.newKey && now.Before(s.keptUntil)
	s.keptUntil = sent.Add(min(seconds((o.burst-g.level)/o.rate), longest) + keyMargin)
	s.level, s.heardAt, s.pace, s.unsettled = g.level, now, s.rate, s.unsettled-o.settled
	// Refunds, this member's or another's, may have paid for tokens that it has on credit.
	if early := max(s.lease.from.Sub(now), 0) - seconds(-g.level/o.rate); early > 0 && o.settled != 0 {
		s.lease.from, s.lease.until = s.lease.from.Add(-early), s.lease.until.Add(-early)
	}
	if g.tokens == 0 {
		s.lease.tokens += o.unspent
		return keyLost
	}
	from := now.Add(g.wait)
	grace := min(max(seconds(0.1/s.rate), minGrace), maxGrace) // a tenth of the time between tokens
	s.lease = lease{g.tokens, from, sent.Add(g.wait + o.leaseLife()), from.Add(grace)}
	if g.wait > 0 { // members are taking turns
		s.pace = min(max(g.tokens/g.wait.Seconds(), s.rate/float64(members)), s.rate)
	}
	return keyLost
}
