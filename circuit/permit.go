package circuit

import (
	"time"

	"github.com/resilience/resilience"
)

// A Permit is one call that [Breaker.Allow] admitted. It belongs to one
// goroutine at a time, and must not be copied once in use.
type Permit struct {
	breaker *Breaker // nil once done
	ticket  ticket
	start   time.Duration
}

// Allow admits work that is not one function, such as a message that is sent
// here and acknowledged elsewhere. Report how it went with [Permit.Done]. A
// rejection is an [*OpenError], and its Permit does nothing.
func (b *Breaker) Allow() (Permit, error) {
	if g := gate(b.gate.Load()); g&gateUntimed != 0 {
		return Permit{breaker: b, ticket: g.period()}, nil
	}
	return b.allow()
}

func (b *Breaker) allow() (Permit, error) {
	if b.err != nil {
		return Permit{}, b.err
	}
	if g := gate(b.gate.Load()); g&gateClosed != 0 {
		return b.permit(g.period()), nil
	}
	p, _, c, rejection := b.admit()
	if rejection != nil && !b.shadow {
		return p, rejection
	}
	p.orFree(func() { b.reportChanges(c) })
	return p, nil
}

// Done reports the outcome of the work. A second call does nothing, so one can
// be deferred to cover the early returns.
func (p *Permit) Done(v resilience.Verdict) {
	b := p.breaker
	p.breaker = nil
	if b != nil && (v.Outcome != resilience.Success || !b.ignoresSuccess()) {
		b.done(*p, v)
	}
}

func (b *Breaker) done(p Permit, v resilience.Verdict) {
	b.reportChanges(b.record(p, report{Verdict: v}))
}

// orFree runs a user's callbacks, and frees p's slot if they do not return.
func (p Permit) orFree(callbacks func()) {
	defer p.Done(resilience.Verdict{Outcome: resilience.Inconclusive})
	callbacks()
	p.breaker = nil
}
