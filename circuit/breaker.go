package circuit

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/internal/check"
)

// A Breaker is a policy that rejects calls while their dependency is failing. It
// is safe for concurrent use, and one shared by pipelines is one circuit. A call
// that passes through it twice is counted twice.
type Breaker struct {
	shell
	announcer resilience.Announcer
	rejected  atomic.Int64 // rejection events since the circuit last closed
}

// New returns a closed breaker: by default it opens after 5 failures in a row,
// and lets one probe through after 30s. For one that needs no tuning, see
// [WithAdaptive].
func New(opts ...Option) *Breaker {
	b, c := new(Breaker), newConfig(opts)
	if err := check.Err("circuit", &c.problems); err != nil {
		b.err = resilience.Reject(err).Err
		c = newConfig(nil) // so that the other methods still work
	}
	b.init(c)
	return b
}

// Err reports bad options to [New]. If there are any, every call is rejected.
func (b *Breaker) Err() error { return b.err }

// Run implements [resilience.Policy].
func (b *Breaker) Run(ctx context.Context, next resilience.Next) resilience.Result {
	g := gate(b.gate.Load())
	if g&gateAdmits == 0 {
		return b.runGuarded(ctx, next)
	}
	return b.run(ctx, next, b.permit(ticket{period: g.period()}, g&gateTimed != 0))
}

// run runs an admitted call and reports its outcome.
func (b *Breaker) run(ctx context.Context, next resilience.Next, p Permit) resilience.Result {
	returned := false
	defer func() {
		if !returned { // a panic or Goexit
			b.emitChange(ctx, next, b.record(p, report{slow: b.slow(p)}), nil)
		}
	}()
	r := next.Run(ctx)
	returned = true

	if flow := r.Flow(); flow != nil {
		b.follow(ctx, next, p, flow)
	} else if v := r.Verdict(); r.Err != nil || !b.ignores(v) {
		rep := report{Verdict: v, notNow: r.Kind() == resilience.KindThrottled, slow: b.slow(p)}
		rep.unanswered = v.Outcome == resilience.Inconclusive && r.Ran() && cutOff(ctx, next, r.Err)
		if c := b.record(p, rep); c.happened() {
			b.emitChange(ctx, next, c, r.Err)
		}
	}
	return r
}

// follow counts a stream that has started when it ends. Only the wait for its
// first item can make it slow.
func (b *Breaker) follow(ctx context.Context, next resilience.Next, p Permit, flow *resilience.Flow) {
	slow := b.slow(p)
	flow.OnEnd(func(r resilience.Result) resilience.Result {
		rep := report{Verdict: r.Verdict(), notNow: r.Kind() == resilience.KindThrottled, slow: slow}
		b.emitChange(ctx, next, b.record(p, rep), r.Err)
		return r
	})
}

// slow reports whether the call has taken longer than [WithSlowCalls] allows.
func (b *Breaker) slow(p Permit) bool {
	rules := b.rules.Load()
	return rules.slowRate > 0 && b.elapsed()-p.start > rules.slowerThan
}

// cutOff reports whether a call ended because its caller left or its time ran
// out. A queue or an enclosing timeout excuses an attempt that it left too little
// time, and a hung dependency must not hide behind that.
func cutOff(ctx context.Context, next resilience.Next, err error) bool {
	return next.CallerLeft() || errors.Is(ctx.Err(), context.DeadlineExceeded) || errors.Is(err, resilience.ErrPolicyTimeout)
}

// passKey finds a breaker's pass in a context.
type passKey struct{ b *Breaker }

// A pass lets a call that got in while others are rejected meet the same breaker
// again further in. Otherwise such a probe could never succeed.
type pass struct {
	period uint32
	ended  atomic.Bool // the context may outlive the call
}

// rejection has the verdict of every [OpenError], worked out once.
var rejection = resilience.Reject(new(OpenError))

// runGuarded is Run for a breaker that has seen trouble.
func (b *Breaker) runGuarded(ctx context.Context, next resilience.Next) resilience.Result {
	if b.err != nil {
		return resilience.Reject(b.err)
	}
	if p, ok := ctx.Value(passKey{b}).(*pass); ok && !p.ended.Load() && p.period == gate(b.gate.Load()).period() {
		return next.Run(ctx)
	}
	err := b.refused()
	if err == nil {
		var p Permit
		var c change
		if p, c, err = b.admit(); err == nil {
			return b.runAdmitted(ctx, next, p, c)
		}
	}
	if next.Observed() {
		b.emitRejection(ctx, next, err)
	}
	if b.rules.Load().shadow {
		return next.Run(ctx)
	}
	r := rejection
	r.Err = err
	return r
}

func (b *Breaker) runAdmitted(ctx context.Context, next resilience.Next, p Permit, c change) resilience.Result {
	if p.ticket.rationed() {
		p.freeOnPanic(func() { b.emitChange(ctx, next, c, nil) })
		pass := &pass{period: p.ticket.period}
		defer pass.ended.Store(true)
		ctx = context.WithValue(ctx, passKey{b}, pass)
	}
	return b.run(ctx, next, p)
}

func (b *Breaker) admit() (Permit, change, *OpenError) {
	now := b.lockCurrent()
	if wait, blocked := b.machine.blocked(now); blocked {
		defer b.unlock(change{})
		return Permit{}, change{}, b.refuse(now, wait)
	}
	t, c := b.machine.admit(now)
	timed := b.machine.slowRate > 0
	b.unlock(c)
	return b.permit(t, timed), c, nil
}

func (b *Breaker) permit(t ticket, timed bool) Permit {
	if timed {
		return Permit{b, t, b.elapsed()}
	}
	return Permit{breaker: b, ticket: t}
}

// ignores reports whether v is a plain success that would change nothing.
func (b *Breaker) ignores(v resilience.Verdict) bool {
	return v == resilience.Verdict{Outcome: resilience.Success} && gate(b.gate.Load())&gateIdle != 0
}

func (b *Breaker) record(p Permit, r report) change {
	if r.Outcome == resilience.Inconclusive && !r.unanswered && p.ticket.kind == ordinary {
		return change{} // nothing to give back; under overload most calls end here
	}
	if r.Outcome == resilience.Success && !r.slow && (!r.notNow || !b.rules.Load().adaptive) &&
		(gate(b.gate.Load())&gateIdle != 0 || b.countSuccess(p.ticket)) {
		return change{}
	}
	return b.publish(b.machine.record(b.lock(), p.ticket, r))
}
