package circuit

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/clock"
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

// New returns a closed breaker. With no options it is the classic one, which we advise
// against: 5 failures in a row make it refuse all calls for 30s, however soon the
// dependency is back. Pass [WithAdaptive], as standard.New does, for one that needs no tuning.
func New(opts ...Option) *Breaker {
	b, c := new(Breaker), newConfig(opts)
	if err := check.Err("circuit", &c.problems); err != nil {
		b.err = resilience.Reject(err).Err
		c = newConfig(nil) // so that the other methods still work
	}
	b.clock, b.onChange = c.clock, c.onChange
	b.epoch, b.realClock = b.clock.Now(), b.clock == clock.System()
	b.machine = newMachine(c.rules, rand.Float64)
	b.rules.Store(c.rules)
	b.lock()
	b.unlock() // publishes the gate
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
	return b.run(&call{ctx, next}, b.permit(ticket{period: g.period()}))
}

// A call is a run of the policy. Work that came through Allow has a nil one.
type call struct {
	ctx  context.Context
	next resilience.Next
}

// run runs an admitted call and reports its outcome.
func (b *Breaker) run(c *call, p Permit) resilience.Result {
	returned := false
	defer func() {
		if !returned { // a panic or Goexit
			b.record(c, p, resilience.Result{}.WithKind(resilience.KindFailure), false)
		}
	}()
	r := c.next.Run(c.ctx)
	returned = true
	if flow := r.Flow(); flow != nil {
		b.follow(*c, p, flow)
	} else if r.Err != nil || !b.ignores(p, r.Verdict()) {
		b.record(c, p, r, false)
	}
	return r
}

// follow counts a stream that has had its first item: when it ends, or sooner if it
// outlives the recent failures.
func (b *Breaker) follow(c call, p Permit, flow *resilience.Flow) {
	if p.ticket.slow = b.slow(p); p.start == untimed {
		p.start = b.elapsed()
	}
	var changes []change
	if !b.ignores(p, succeeded.Verdict) {
		p.ticket = b.machine.started(b.lock(), p.ticket)
		changes = b.commit()
	}
	flow.OnEnd(func(r resilience.Result) resilience.Result {
		b.record(&c, p, r, true)
		return r
	})
	b.announce(&c, changes, nil)
}

// ignores reports whether v is a plain success that would change nothing.
func (b *Breaker) ignores(p Permit, v resilience.Verdict) bool {
	return v == succeeded.Verdict && p.ticket.serial == 0 && gate(b.gate.Load())&gateIdle != 0
}

// slow reports whether the call has taken longer than [WithSlowCalls] allows.
func (b *Breaker) slow(p Permit) bool {
	rules := b.rules.Load()
	return p.start != untimed && rules.slowRate > 0 && b.elapsed()-p.start > rules.slowerThan
}

// record counts how a call ended, or a stream that had started.
func (b *Breaker) record(c *call, p Permit, result resilience.Result, stream bool) {
	t, r := p.ticket, report{Verdict: result.Verdict(), stream: stream}
	r.notNow = result.Kind() == resilience.KindThrottled && b.rules.Load().adaptive
	if !stream {
		t.slow = b.slow(p)
		r.unanswered = r.Outcome == resilience.Inconclusive && result.Ran() && c.cutOff(result.Err)
	}
	unlisted := t.kind == ordinary && t.serial == 0
	if unlisted && r.Outcome == resilience.Inconclusive && !r.unanswered {
		return // nothing to give back; under overload most calls end here
	}
	if unlisted && r.Outcome == resilience.Success && !t.slow && !r.notNow && b.countSuccess(t) {
		return
	}
	if p.start != untimed {
		r.took = b.elapsed() - p.start
	}
	b.machine.record(b.lock(), t, r)
	b.announce(c, b.commit(), result.Err)
}

// cutOff reports whether a call ended because its caller left or its time ran
// out. A queue or an enclosing timeout excuses an attempt that it left too little
// time, and a hung dependency must not hide behind that.
func (c *call) cutOff(err error) bool {
	return c.next.CallerLeft() || errors.Is(c.ctx.Err(), context.DeadlineExceeded) || errors.Is(err, resilience.ErrPolicyTimeout)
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
	c := &call{ctx, next}
	p, err := b.admit(c)
	if err == nil {
		if p.ticket.rationed() {
			pass := &pass{period: p.ticket.period}
			defer pass.ended.Store(true)
			c.ctx = context.WithValue(ctx, passKey{b}, pass)
		}
		return b.run(c, p)
	}
	if next.Observed() {
		b.emitRejection(ctx, next, err)
	}
	if b.Shadow() {
		return next.Run(ctx)
	}
	r := rejection
	r.Err = err
	return r
}

// admit asks the machine to let a call in.
func (b *Breaker) admit(c *call) (p Permit, err *OpenError) {
	if err := b.refused(); err != nil {
		return p, err
	}
	now := b.lock()
	if wait, blocked := b.machine.blocked(now); blocked {
		err = b.refuse(now, wait)
		b.announce(c, b.commit(), nil)
		return p, err
	}
	t := b.machine.admit(now)
	changes := b.commit()
	held := Permit{b, t, untimed}
	defer held.Done(resilience.Verdict{Outcome: resilience.Inconclusive}) // if a user's callback panics
	b.announce(c, changes, nil)
	held.breaker = nil
	return b.permit(t), nil
}
