package ratelimit

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// A Source is where a [Limiter] gets its tokens. Implement it to keep a quota
// outside the process, as contrib/resiliencefleet does. The limiter still does
// the queueing, weighing, pausing and reporting.
//
// A Source serves one limiter, which calls it one method at a time with a lock
// held. So no method may block or call the limiter. A source that has to fetch
// tokens does so on another goroutine, and then calls [Limiter.Wake].
// It may also implement [Settler].
type Source interface {
	// SetRate gives the quota, before any other call and after each
	// [Limiter.Reconfigure].
	SetRate(now time.Time, perSecond float64, burst int)
	// Take takes d.Tokens if it has them now, and reports whether it did.
	Take(now time.Time, d Demand) bool
	// Delay estimates how long after t this many tokens will have come, which
	// may be more than the burst. If it says 0 and yet Take fails, the source is
	// finding out: calls wait for Wake, however little patience they have.
	Delay(t time.Time, tokens int) time.Duration
	// Available estimates how many tokens could be taken without waiting.
	Available(now time.Time) int
	// Paused says that an answer has paused the limiter for d. See [WithPause].
	Paused(d time.Duration)
}

// A Settler is a [Source] that can correct what a call took. With any other
// source, [Limiter.Settle] does nothing.
type Settler interface {
	// Settle takes extra more tokens, even if that leaves a debt. If extra is
	// negative it gives that many back, up to the burst.
	Settle(now time.Time, extra int)
}

// A Demand is what a [Limiter] wants of its [Source].
type Demand struct {
	// Tokens is the weight of the call that is first in line.
	Tokens int
	// Total is the weight of all the calls in line, that one included.
	Total int
	// Patience is how much longer the last of them may wait.
	Patience time.Duration
}

// A bucket is the Source in memory. The times that it is given must not go
// back, or rate.Limiter earns tokens twice for the stretch between them.
type bucket struct {
	tokens    *rate.Limiter
	perSecond float64
	burst     int
}

func (b *bucket) SetRate(now time.Time, perSecond float64, burst int) {
	if b.tokens == nil {
		b.tokens = rate.NewLimiter(rate.Limit(perSecond), burst)
	} else {
		b.tokens.SetLimitAt(now, rate.Limit(perSecond))
		b.tokens.SetBurstAt(now, burst)
	}
	b.perSecond, b.burst = perSecond, burst
}

func (b *bucket) Take(now time.Time, d Demand) bool {
	return b.Delay(now, d.Tokens) == 0 && b.tokens.ReserveN(now, d.Tokens).OK()
}

// Delay rounds to a nanosecond. A token that this makes early leaves the bucket
// in debt, so the gains do not add up.
func (b *bucket) Delay(t time.Time, tokens int) time.Duration {
	ns := math.Round((float64(tokens) - b.tokens.TokensAt(t)) / b.perSecond * float64(time.Second))
	if ns >= math.MaxInt64 {
		return math.MaxInt64
	}
	return time.Duration(max(ns, 0))
}

func (b *bucket) Available(now time.Time) int {
	// A nanosecond on, so that a token that Delay would round up is counted.
	have := b.tokens.TokensAt(now.Add(1))
	if have >= float64(b.burst) {
		return b.burst
	}
	return int(max(have, 0))
}

// Settle lifts the burst for a moment, since rate.Limiter lends no more than that.
func (b *bucket) Settle(now time.Time, extra int) {
	b.tokens.SetBurstAt(now, math.MaxInt)
	b.tokens.ReserveN(now, extra)
	b.tokens.SetBurstAt(now, b.burst)
}

func (*bucket) Paused(time.Duration) {}
