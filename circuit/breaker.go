package circuit

import (
	"context"
	"sync/atomic"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
)

// A Breaker is a policy that rejects calls while their dependency is failing. It
// is safe for concurrent use, and one shared by pipelines is one circuit. A call
// that passes through it twice is counted twice.
type Breaker struct {
	shell
}

// New returns a closed breaker: by default it opens after 5 failures in a row,
// and lets one probe through after 30s.
func New(opts ...Option) *Breaker {
	b := &Breaker{shell: shell{config: newConfig(opts)}}
	if b.err = check.Err("circuit", &b.problems); b.err != nil {
		b.err = resilience.Reject(b.err).Err
		b.config = newConfig(nil) // so that the other methods still work
	}
	b.init()
	return b
}

// Err reports bad options to [New]. If there are any, every call is rejected.
func (b *Breaker) Err() error { return b.err }

// Run implements [resilience.Policy].
func (b *Breaker) Run(ctx context.Context, next resilience.Next) resilience.Result {
	g := gate(b.gate.Load())
	if g&gateClosed == 0 {
		return b.runGuarded(ctx, next)
	}
	return b.run(ctx, next, b.permit(g.period()))
}

// run runs an admitted call and reports its outcome.
func (b *Breaker) run(ctx context.Context, next resilience.Next, p Permit) resilience.Result {
	returned := false
	defer func() {
		if !returned { // a panic or Goexit
			b.announce(ctx, next, b.record(p, report{}), nil)
		}
	}()
	r := next.Run(ctx)
	returned = true

	if v := r.Verdict(); v.Outcome != resilience.Success || !b.ignoresSuccess() {
		unanswered := v.Outcome == resilience.Inconclusive && r.Ran() && next.CallerLeft()
		if c := b.record(p, report{Verdict: v, unanswered: unanswered}); c.happened() {
			b.announce(ctx, next, c, r.Err)
		}
	}
	return r
}

// probeKey finds, in a context, the probe of one breaker that it runs under.
type probeKey struct{ b *Breaker }

type probeMark struct {
	ticket ticket
	ended  atomic.Bool // its context may outlive it
}

// runGuarded is Run for a circuit that is not closed.
func (b *Breaker) runGuarded(ctx context.Context, next resilience.Next) resilience.Result {
	if b.err != nil {
		return resilience.Reject(b.err)
	}
	// A probe that met its own breaker again would be rejected for ever.
	if m, ok := ctx.Value(probeKey{b}).(*probeMark); ok && !m.ended.Load() && m.ticket > gate(b.gate.Load()).period() {
		return next.Run(ctx)
	}
	p, isProbe, c, rejection := b.admit()
	if rejection != nil {
		b.emitRejection(ctx, next, rejection)
		if b.shadow {
			return next.Run(ctx)
		}
		return resilience.Reject(rejection)
	}
	if isProbe {
		p.orFree(func() { b.announce(ctx, next, c, nil) })
		m := &probeMark{ticket: p.ticket}
		defer m.ended.Store(true)
		ctx = context.WithValue(ctx, probeKey{b}, m)
	}
	return b.run(ctx, next, p)
}

// announce tells the callbacks and the call's observers of c, each even if the
// other panics.
func (b *Breaker) announce(ctx context.Context, next resilience.Next, c change, err error) {
	defer b.reportChanges(c)
	b.emitChange(ctx, next, c, err)
}

func (b *Breaker) admit() (p Permit, isProbe bool, c change, rejection *OpenError) {
	// Another clock may step back, and the timeline must see how far it got first.
	if b.realClock {
		if wait := b.open.left(b.elapsed()); wait > 0 {
			return p, false, c, &OpenError{Open, wait}
		}
	}
	now := b.lock()
	state := b.machine.stateAt(now)
	if wait, blocked := b.machine.blocked(now); blocked {
		b.unlock(c)
		if state == HalfOpen {
			wait = 0 // a probe's result, not the clock, will decide
		}
		return p, false, c, &OpenError{state, wait}
	}
	t, c := b.machine.admit(now)
	b.unlock(c)
	return b.permit(t), state == HalfOpen, c, nil
}

func (b *Breaker) permit(t ticket) Permit {
	if b.slowRate == 0 {
		return Permit{breaker: b, ticket: t}
	}
	return Permit{b, t, b.elapsed()}
}

func (b *Breaker) ignoresSuccess() bool { return gate(b.gate.Load())&gateIdle != 0 }

func (b *Breaker) record(p Permit, r report) change {
	if r.Outcome == resilience.Inconclusive && !r.unanswered && p.ticket <= gate(b.gate.Load()).period() {
		return change{} // no slot to free; under overload most calls end here
	}
	r.slow = b.slowRate > 0 && b.elapsed()-p.start > b.slowerThan
	if r.Outcome == resilience.Success && !r.slow && b.countSuccess(p.ticket) {
		return change{}
	}
	c := b.machine.record(b.lock(), p.ticket, r)
	b.wake()
	b.unlock(c)
	return c
}
