package circuit

import (
	"errors"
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
	if g := gate(b.gate.Load()); g&(gateAdmits|gateTimed) == gateAdmits {
		return Permit{breaker: b, ticket: ticket{period: g.period()}}, nil
	}
	return b.allow()
}

func (b *Breaker) allow() (Permit, error) {
	if b.err != nil {
		return Permit{}, b.err
	}
	if g := gate(b.gate.Load()); g&gateAdmits != 0 {
		return b.permit(ticket{period: g.period()}, true), nil
	}
	var p Permit
	var c change
	err := b.refused()
	if err == nil {
		p, c, err = b.admit()
	}
	if err != nil && !b.rules.Load().shadow {
		return p, err
	}
	p.freeOnPanic(func() { b.announceChange(c) })
	return p, nil
}

// Done reports the outcome of the work. A second call does nothing, so one can
// be deferred to cover the early returns.
func (p *Permit) Done(v resilience.Verdict) {
	b := p.breaker
	p.breaker = nil
	if b != nil && !b.ignores(v) {
		b.done(*p, v)
	}
}

// errReported stands for the error behind a verdict that Done was given.
var errReported = errors.New("circuit: reported through a permit")

func (b *Breaker) done(p Permit, v resilience.Verdict) {
	r := resilience.Result{Err: errReported}.WithVerdict(v)
	b.announceChange(b.record(p, report{Verdict: v, notNow: r.Kind() == resilience.KindThrottled, slow: b.slow(p)}))
}

// freeOnPanic runs a user's callbacks, and gives up p if they do not return.
func (p Permit) freeOnPanic(callbacks func()) {
	defer p.Done(resilience.Verdict{Outcome: resilience.Inconclusive})
	callbacks()
	p.breaker = nil
}
