package resiliencefleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/ratelimit"
)

// A Limiter is a [ratelimit.Limiter] whose quota is the whole fleet's. It has
// the same errors, events, gauges and weights. With
// [ratelimit.WithPause], an answer to one member pauses them all.
type Limiter struct {
	local  *ratelimit.Limiter
	source *source
	err    error

	mu    sync.Mutex
	epoch string // of the last pause taken from the board
}

// RateLimit returns a limiter that, together with all of this name in the fleet,
// hands out at most burst + perSecond × t tokens in any t seconds. The arguments
// are those of [ratelimit.New], and the name is any text but "".
//
// A call that finds no token in the process waits for one round trip to the
// store, even under [ratelimit.WithMaxWait](0). Up to half of the burst, and at
// most a tenth of a second's tokens, is set aside to be fetched in advance, so
// that many fewer calls can go at the same instant. When the quota is used up,
// members take turns, and tokens fetched for calls that then leave are lost.
//
// Make it once and keep it. One that is no longer referred to is forgotten.
func (f *Fleet) RateLimit(name string, perSecond float64, burst int, opts ...ratelimit.Option) *Limiter {
	s := &source{fleet: f, name: escape(name)}
	s.limiter = ratelimit.New(perSecond, burst, append(slices.Clip(opts), ratelimit.WithSource(s))...)
	l := &Limiter{local: s.limiter, source: s, err: s.limiter.Err()}
	if name == "" {
		l.err = errors.Join(errNoName, l.err)
	}
	if l.err == nil {
		f.limiters.add(s.name, l)
		l.follow()
	}
	return l
}

// follow takes up a pause that is on the board.
func (l *Limiter) follow() {
	now := time.Now()
	e := l.source.fleet.board.get(pauseField+l.source.name, now)
	if e.state != statePaused {
		return
	}
	l.mu.Lock()
	fresh := e.epoch != l.epoch
	l.epoch = e.epoch
	l.mu.Unlock()
	if fresh {
		l.local.Pause(e.until.Sub(now))
	}
}

// Err reports bad arguments to [Fleet.RateLimit]. If there are any, every call
// is rejected.
func (l *Limiter) Err() error { return l.err }

// Run implements [resilience.Policy].
func (l *Limiter) Run(ctx context.Context, next resilience.Next) resilience.Result {
	if l.err != nil {
		return resilience.Reject(l.err)
	}
	return l.local.Run(ctx, next)
}

// Weigh is [ratelimit.Limiter.Weigh]: it returns a context for one call, each of
// whose attempts takes this many tokens from l, and from no other limiter.
func (l *Limiter) Weigh(ctx context.Context, tokens int) context.Context {
	return l.local.Weigh(ctx, tokens)
}

// Settle is [ratelimit.Limiter.Settle]: it says how many tokens an attempt really
// used, and the whole fleet gets the refund or pays the debt. It costs at most one
// command, and does not wait for it. While the store is down it corrects this
// member's share instead.
func (l *Limiter) Settle(ctx context.Context, tokens int) { l.local.Settle(ctx, tokens) }

// StoreReachable reports whether the store is answering for this quota. In a
// Cluster, one quota can be out of reach while the others are not.
func (l *Limiter) StoreReachable() bool {
	l.source.mu.Lock()
	defer l.source.mu.Unlock()
	return l.source.fleet.reachable() && !l.source.cutOff()
}

// Reconfigure is [ratelimit.Limiter.Reconfigure], for this process. While
// members' settings differ, the fleet keeps within the largest rate and burst.
func (l *Limiter) Reconfigure(perSecond float64, burst int, opts ...ratelimit.Option) error {
	if l.err != nil {
		return l.err
	}
	return l.local.Reconfigure(perSecond, burst, opts...)
}

// Status implements [resilience.StatusReporter].
func (l *Limiter) Status() resilience.Status { return l.local.Status() }

// Gauges implements [resilience.GaugeReporter]. The tokens available are this
// process's estimate for the whole fleet, so they do not add up across members.
func (l *Limiter) Gauges() []resilience.Gauge { return l.local.Gauges() }

// Describe implements [resilience.Describer]. It adds store_reachable and
// members to the local limiter's state.
func (l *Limiter) Describe() resilience.Description {
	return l.source.fleet.describe(l.local.Describe(), l.StoreReachable())
}

// Announcer carries the events of pauses that other members began.
func (l *Limiter) Announcer() *resilience.Announcer { return l.local.Announcer() }
