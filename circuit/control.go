package circuit

import (
	"time"

	"github.com/resilience/resilience/internal/check"
)

// Reconfigure replaces the breaker's settings while it is in use, so an option
// that is left out returns to its default: without [WithAdaptive], an adaptive breaker
// becomes a classic one. The clock and the callbacks stay, and options for them are
// ignored. If an option is bad, or was in [New], it returns that error and changes nothing.
//
// The state stays, as do a force and the wait for the next probe. Counts stay
// too, and the next outcome is judged by the new settings, but a window of
// another length starts empty. Adding or removing [WithAdaptive] drops the outcomes
// of calls in flight.
func (b *Breaker) Reconfigure(opts ...Option) error {
	if b.err != nil {
		return b.err
	}
	c := newConfig(opts)
	if err := check.Err("circuit", &c.problems); err != nil {
		return err
	}
	b.machine.reconfigure(b.lock(), c.rules)
	b.rules.Store(c.rules)
	b.wake()
	b.unlock()
	return nil
}

// ForceOpen rejects every call until [Breaker.Reset]. With [WithShadow] it only
// reports that it would.
func (b *Breaker) ForceOpen() { b.command(Open, reasonForced, 0) }

// ForceClosed admits every call, and counts none, until [Breaker.Reset].
func (b *Breaker) ForceClosed() { b.command(Closed, reasonForced, 0) }

// ForceOpenFor is [Breaker.ForceOpen], followed by [Breaker.Reset] after d
// unless another force replaces it. d must be above 0.
func (b *Breaker) ForceOpenFor(d time.Duration) error { return b.forceFor("ForceOpenFor", Open, d) }

// ForceClosedFor is [Breaker.ForceClosed], followed by [Breaker.Reset] after d
// unless another force replaces it. d must be above 0.
func (b *Breaker) ForceClosedFor(d time.Duration) error {
	return b.forceFor("ForceClosedFor", Closed, d)
}

func (b *Breaker) forceFor(method string, to State, d time.Duration) error {
	var problems check.Problems
	check.Require(&problems, d > 0, method, d, "above 0")
	err := check.Err("circuit", &problems)
	if err == nil {
		b.command(to, reasonForced, d)
	}
	return err
}

// Reset closes the circuit, ends any force, and forgets all that it has counted.
// The outcomes of calls in flight are dropped.
func (b *Breaker) Reset() { b.command(Closed, reasonManual, 0) }

func (b *Breaker) command(to State, why reason, d time.Duration) {
	b.machine.command(b.lock(), to, why, d)
	b.announce(nil, b.commit(), nil)
}

// Trip opens the circuit on news from elsewhere, such as another replica's. It
// rejects calls for d from now, and then probes and recovers as usual; a d of 0
// or less lets the next call probe. The outcomes of calls in flight are dropped.
//
// On an open circuit it only replaces the wait, and announces nothing. On a
// forced one it does nothing.
func (b *Breaker) Trip(d time.Duration) {
	b.machine.trip(b.lock(), max(d, 0))
	b.announce(nil, b.commit(), nil)
}
