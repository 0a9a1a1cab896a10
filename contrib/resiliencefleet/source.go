package resiliencefleet

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/ratelimit"
)

// comeBackIn is the wait that RejectAll gives, not knowing when the store will be back.
const comeBackIn = 5 * time.Second

// A source is the [ratelimit.Source] of a Limiter: tokens from the store while
// it answers, and otherwise as WithStoreDown says.
type source struct {
	fleet   *Fleet
	name    string // escaped
	limiter *ratelimit.Limiter

	mu       sync.Mutex
	stock    stock
	fetching bool // one fetch at a time, so the store sees settlements and orders in sequence
	// Only Take and the end of a fetch change offline. If Delay did, it could
	// tell calls to wait for a fetch that Take had not started.
	offline      bool
	offlineSince time.Time // zero again once the store has been told what the share granted
	// When the last fetch was sent, if it failed. One quota's key can be out of
	// reach while polls are answered, as when a Cluster loses a shard.
	failedAt    time.Time
	announced   bool      // that this quota alone is out of reach
	pausedUntil time.Time // to be posted
}

var _ ratelimit.Settler = (*source)(nil)

func (s *source) SetRate(now time.Time, perSecond float64, burst int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q := newQuota(perSecond, burst); q != s.stock.quota {
		s.stock.quota, s.stock.heardAt = q, time.Time{}
		if !now.Before(s.stock.lease.from) {
			s.stock.lease.tokens = min(s.stock.lease.tokens, q.spare)
		}
	}
}

func (s *source) Take(now time.Time, d ratelimit.Demand) (taken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.Tokens == 0 || s.stock.take(now, float64(d.Tokens)) {
		return true
	}
	c := s.fleet.contact.Load()
	if c.err != nil {
		s.goOffline(c.since)
	} else if s.failedAt.Before(c.since) { // the store has come back since
		s.offline = false
	}
	if !s.offline && !s.fetching {
		if o, ok := s.stock.order(now, d, s.fleet.size()); ok {
			s.fetch(now, o)
		}
	}
	if !s.offline {
		return false
	}

	if c.err == nil && !s.fetching && now.Sub(s.failedAt) >= pollEvery {
		s.fetch(now, order{quota: s.stock.quota}) // to see if it is back; no call waits for this
	}
	if s.fleet.storeDown != LocalShare {
		return s.fleet.storeDown == AllowAll
	}
	s.withShare(func(own *share, p part) { taken = own.take(now, float64(d.Tokens), p) })
	return taken
}

// Settle tells the store at once, or with the next fetch if one is in flight.
func (s *source) Settle(now time.Time, extra int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stock.unsettled += float64(extra); s.offline && s.cutOff() {
		s.settleLocally(now)
	}
	s.sendSettlement(now)
}

func (s *source) sendSettlement(now time.Time) {
	if s.stock.unsettled != 0 && !s.fetching {
		s.fetch(now, order{quota: s.stock.quota})
	}
}

func (s *source) settleLocally(now time.Time) {
	if s.fleet.storeDown != AllowAll { // under which the debt could grow without limit
		s.withShare(func(own *share, p part) { own.charge(now, s.stock.unsettled, p) })
	}
	s.stock.unsettled = 0
}

func (s *source) Delay(t time.Time, tokens int) (wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, leased := float64(tokens), s.stock.lease.at(t)
	switch {
	case n == 0:
		return 0
	case !s.offline:
		return s.stock.delay(t, n)
	case s.fleet.storeDown == AllowAll:
		return 0
	case s.fleet.storeDown == RejectAll:
		return comeBackIn
	}
	s.withShare(func(own *share, p part) { wait = seconds((n - own.levelAt(t, p)) / p.rate * p.members) })
	if n <= leased {
		return min(wait, max(s.stock.lease.from.Sub(t), 0))
	}
	return wait
}

func (s *source) Available(now time.Time) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	var tokens float64
	switch {
	case !s.offline || !s.cutOff():
		if tokens = max(s.stock.storeLevel(now), 0); !now.Before(s.stock.lease.from) {
			tokens += s.stock.lease.at(now)
		}
	case s.fleet.storeDown == AllowAll:
		tokens = s.stock.burst
	case s.fleet.storeDown == LocalShare:
		s.withShare(func(own *share, p part) { tokens = min(own.levelAt(now, p), max(1, p.burst/p.members)) })
	}
	if tokens = min(tokens, s.stock.burst); tokens >= math.MaxInt {
		return math.MaxInt
	}
	return int(max(tokens, 0))
}

func (s *source) withShare(use func(*share, part)) {
	p := part{s.stock.quota, float64(s.fleet.size())}
	s.fleet.shares.with(s.name, s.offlineSince, func(own *share) { use(own, p) })
}

func (s *source) goOffline(since time.Time) {
	if !s.offline {
		s.offline, s.offlineSince = true, since
	}
}

// cutOff reports whether the last poll failed, or a fetch has since polls began
// to be answered.
func (s *source) cutOff() bool {
	c := s.fleet.contact.Load()
	return c.err != nil || !s.failedAt.Before(c.since)
}

// fetch sends o on a goroutine, with all that the member owes. The lock is held.
func (s *source) fetch(now time.Time, o order) {
	o.settled, o.ifLost = s.stock.unsettled, s.stock.levelIfLost(now, s.fleet.size())
	if !s.offlineSince.IsZero() {
		s.withShare(func(own *share, p part) { o.repaid = own.repay(now, p) })
	}
	s.fetching = s.fleet.store.workers.start(func() {
		g, err := s.fleet.store.take(s.name, o)
		changed, keyLost := s.receive(now, o, g, err)
		if changed {
			s.limiter.Announcer().Announce(contactEvent(err, s.fleet.size()))
		}
		if keyLost {
			s.fleet.warnOfLoss(lostQuota)
		}
		s.limiter.Pause(g.paused)
		s.limiter.Wake()

		s.mu.Lock()
		defer s.mu.Unlock()
		s.sendSettlement(time.Now()) // unless Wake has led to a fetch that carries it
	})
	if !s.fetching {
		s.goOffline(now)
		s.settleLocally(now)
	}
}

// receive takes the outcome of a fetch. It reports whether this quota alone has
// gone out of reach or come back, and whether the store had lost its key.
func (s *source) receive(sent time.Time, o order, g grant, err error) (changed, keyLost bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fetching = false
	// Not at the first failure, which is usually the whole store's.
	alone := err != nil && (s.announced || s.offline && s.fleet.contact.Load().err == nil)
	changed, s.announced = alone != s.announced, alone
	if err != nil {
		s.failedAt = sent
		s.goOffline(sent)
		s.settleLocally(time.Now())
		return changed, false
	}
	s.offline, s.offlineSince, s.failedAt = false, time.Time{}, time.Time{}
	return changed, s.stock.receive(sent, time.Now(), o, g, s.fleet.size())
}

// Paused tells the fleet, unless the answer may have been a rehearsal's.
func (s *source) Paused(d time.Duration) {
	if chaos.Rehearsing() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if until := time.Now().Add(d); until.After(s.pausedUntil) {
		s.pausedUntil = until
		s.fleet.enqueue(s)
	}
}

// post stops the quota's tokens, which busy members notice first, and puts the
// pause on the board for the rest.
func (s *source) post() error {
	s.mu.Lock()
	d := time.Until(s.pausedUntil)
	s.mu.Unlock()
	if d <= 0 {
		return nil
	}
	return errors.Join(
		s.fleet.store.pause(s.fleet.ctx, s.name, d),
		s.fleet.change(s.fleet.ctx, s.name, change{action: actPause, span: d}),
	)
}
