package circuit

import (
	"errors"
	"math"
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

// untimed is the start of a call for which a classic breaker did not read the clock.
const untimed = math.MinInt64

func (b *Breaker) permit(t ticket) Permit {
	if r := b.rules.Load(); r.adaptive || r.slowRate > 0 {
		return Permit{b, t, b.elapsed()}
	}
	return Permit{b, t, untimed}
}

// Allow admits work that is not one function, such as a message that is sent
// here and acknowledged elsewhere. Report how it went with [Permit.Done]. A
// rejection is an [*OpenError], and its Permit does nothing.
func (b *Breaker) Allow() (Permit, error) {
	if g := gate(b.gate.Load()); g&gateAdmits != 0 {
		return b.permit(ticket{period: g.period()}), nil
	}
	if b.err != nil {
		return Permit{}, b.err
	}
	p, err := b.admit(nil)
	if err != nil && !b.Shadow() {
		return p, err
	}
	return p, nil
}

// Done reports the outcome of the work. A second call does nothing, so one can
// be deferred to cover the early returns.
//
// Done(resilience.VerdictOf(err)) counts a cancellation as a failure, since an error
// alone does not say who gave up. If your caller left, report [resilience.Inconclusive].
func (p *Permit) Done(v resilience.Verdict) {
	b := p.breaker
	if p.breaker = nil; b != nil && !b.ignores(*p, v) {
		b.record(nil, *p, resilience.Result{Err: errReported}.WithVerdict(v), false)
	}
}

// errReported stands for the error behind a verdict that Done was given.
var errReported = errors.New("circuit: reported through a permit")
