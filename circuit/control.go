package circuit

import (
	"context"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
)

// GaugeState is the name of a breaker's gauges. There is one for each value of
// the attribute state, and that of the present state is 1.
const GaugeState = "circuit.state"

// A Snapshot is a [Breaker] at one moment.
type Snapshot struct {
	State State
	// Forced is whether ForceOpen or ForceClosed holds it in that state.
	Forced bool
	// ConsecutiveFailures is the number of failures since the last success.
	ConsecutiveFailures int
	// Calls, Failures and SlowCalls count the window, which is kept only with
	// WithFailureRate or WithSlowCalls.
	Calls, Failures, SlowCalls int
	// FailureRate and SlowCallRate are shares of Calls, or 0 if there are none.
	FailureRate, SlowCallRate float64
	// Probes is the number of probes that hold a slot, and ProbeSuccesses the
	// number that have counted toward closing.
	Probes, ProbeSuccesses int
	// RetryAfter is the time to the next probe. It is 0 unless the circuit is
	// open and not forced.
	RetryAfter time.Duration
}

// State returns the state that a call would find. It is [HalfOpen] once the wait
// is over, even with no traffic, though the change is announced only when a probe
// is admitted.
func (b *Breaker) State() State {
	if gate(b.gate.Load())&gateClosed != 0 {
		return Closed
	}
	return b.Snapshot().State
}

// Snapshot returns the state and counts, for a health page. It changes nothing.
func (b *Breaker) Snapshot() Snapshot {
	now := b.lock()
	defer b.unlock(change{})
	m := &b.machine
	t := m.window.total()
	s := Snapshot{
		State: m.stateAt(now), Forced: m.forced, ConsecutiveFailures: m.streak,
		Calls: t.calls, Failures: t.failures, SlowCalls: t.slow,
		FailureRate: t.failureRate(), SlowCallRate: t.slowRate(),
		Probes: len(m.liveProbes(now)), ProbeSuccesses: m.successes,
	}
	if s.State == Open {
		s.RetryAfter, _ = m.blocked(now)
	}
	return s
}

// ForceOpen rejects every call until [Breaker.Reset]. With [WithShadow] it only
// reports that it would.
func (b *Breaker) ForceOpen() { b.force(Open, true) }

// ForceClosed admits every call, and counts none, until [Breaker.Reset].
func (b *Breaker) ForceClosed() { b.force(Closed, true) }

// Reset closes the circuit and forgets all that it has counted. The outcomes of
// calls in flight are dropped.
func (b *Breaker) Reset() { b.force(Closed, false) }

func (b *Breaker) force(to State, hold bool) {
	b.lock()
	c := b.machine.force(to, hold)
	b.wake()
	b.unlock(c)
	b.reportChanges(c)
}

// Wait blocks until a call would be admitted, or returns ctx's error. A consumer
// calls it before taking a message, to pause during an outage. It reserves
// nothing: of several that wake together, all but the probes are still rejected.
func (b *Breaker) Wait(ctx context.Context) error {
	if b.err != nil {
		return b.err
	}
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		if b.shadow || gate(b.gate.Load())&gateClosed != 0 || !b.pause(ctx) {
			return nil
		}
	}
}

// pause waits until it is worth looking again, and reports whether it had to.
func (b *Breaker) pause(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wait, blocked := b.machine.blocked(b.lock())
	if blocked {
		if b.waiters == nil {
			b.waiters = make(map[*context.CancelFunc]struct{})
		}
		b.waiters[&cancel] = struct{}{}
	}
	b.unlock(change{})
	if !blocked {
		return false
	}
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.waiters, &cancel)
	}()
	if wait == 0 {
		<-ctx.Done()
	} else {
		_ = b.clock.Sleep(ctx, wait) // cut short or not, Wait looks again
	}
	return true
}

// Status implements [resilience.StatusReporter]. A breaker is busy while it is
// open, forced or probing, and degraded while it remembers any failure.
func (b *Breaker) Status() resilience.Status {
	s := b.Snapshot()
	return resilience.Status{
		Busy:     s.State == Open || s.Forced || s.Probes > 0,
		Degraded: s.State != Closed || s.ConsecutiveFailures > 0 || s.Failures > 0 || s.SlowCalls > 0,
	}
}

// Gauges implements [resilience.GaugeReporter].
func (b *Breaker) Gauges() []resilience.Gauge {
	gauges := make([]resilience.Gauge, len(stateNames))
	for i, name := range stateNames {
		gauges[i] = resilience.Gauge{Name: GaugeState, Attrs: []slog.Attr{slog.String("state", name)}}
	}
	gauges[b.State()].Value = 1
	return gauges
}
