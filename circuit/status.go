package circuit

import (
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
	// Forced is whether it is held in that state by hand.
	Forced bool
	// ConsecutiveFailures is the number of failures since the last success.
	ConsecutiveFailures int
	// Calls, Failures and SlowCalls count the window, which is kept only with
	// WithFailureRate or WithSlowCalls.
	Calls, Failures, SlowCalls int
	// FailureRate and SlowCallRate are shares of Calls, or 0 if there are none.
	FailureRate, SlowCallRate float64
	// Probes is the number of probes that hold a slot, and ProbeSuccesses the
	// number that have counted toward closing. An adaptive breaker has no slots,
	// and both are 0.
	Probes, ProbeSuccesses int
	// RetryAfter is what a call rejected now would get from
	// [OpenError.RetryAfter], or 0.
	RetryAfter time.Duration
}

// State returns the state that a call would find. It is [HalfOpen] once the wait
// is over, even with no traffic, though the change is announced only when a probe
// is admitted. An adaptive breaker stays [Open] between its probes, unless no
// call comes for 30s.
func (b *Breaker) State() State {
	if gate(b.gate.Load())&gateClosed != 0 {
		return Closed
	}
	return b.Snapshot().State
}

// Shadow reports whether the breaker has [WithShadow], and so rejects nothing.
func (b *Breaker) Shadow() bool { return b.rules.Load().shadow }

// ForcedFor returns how much longer a force with an end will last, or 0 if there
// is no such force.
func (b *Breaker) ForcedFor() time.Duration {
	now := b.lock()
	defer b.unlock()
	return b.machine.forcedFor(now)
}

// Snapshot returns the state and counts, for a health page. It changes nothing.
func (b *Breaker) Snapshot() Snapshot {
	now := b.lock()
	defer b.unlock()
	return b.machine.snapshot(now)
}

func (m *machine) snapshot(now time.Time) Snapshot {
	t := m.window.total()
	s := Snapshot{
		State: m.stateAt(now), Forced: m.forced, ConsecutiveFailures: m.streak,
		Calls: t.calls, Failures: t.failures, SlowCalls: t.slow,
		FailureRate: t.failureRate(), SlowCallRate: t.slowRate(),
	}
	if wait, blocked := m.blocked(now); blocked {
		s.RetryAfter = m.rejection(now, wait).wait
	}
	if c, ok := m.mode.(*classic); ok {
		s.Probes, s.ProbeSuccesses = len(c.slots), c.successes
	}
	return s
}

// Status implements [resilience.StatusReporter]. A breaker is busy while it is
// open, forced, probing or throttling, but never with [WithShadow]. It is degraded
// while it remembers a failure, for at most 5 minutes after the last one or the
// end of the wait that followed.
func (b *Breaker) Status() resilience.Status {
	now := b.lock()
	defer b.unlock()
	m := b.machine
	s := m.snapshot(now)
	busy := s.Forced || !m.forced && m.mode.busy(now)
	troubled := s.State != Closed || s.ConsecutiveFailures > 0 || s.Failures > 0 || s.SlowCalls > 0
	return resilience.Status{Busy: busy && !m.shadow, Degraded: troubled && (busy || now.Before(m.troubledUntil))}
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

// Describe implements [resilience.Describer]. The settings are those that have
// an effect. The state has forced and consecutive_failures, and where they apply
// forced_for, retry_after, credit, calls, failure_rate and slow_call_rate.
func (b *Breaker) Describe() resilience.Description {
	now := b.lock()
	defer b.unlock()
	m := b.machine
	s := m.snapshot(now)
	state := attrs{slog.Bool("forced", s.Forced), slog.Int("consecutive_failures", s.ConsecutiveFailures)}
	state.add(m.forcedFor(now) > 0, slog.Duration("forced_for", m.forcedFor(now)))
	state.add(s.RetryAfter > 0, slog.Duration("retry_after", s.RetryAfter))
	if a, ok := m.mode.(*adaptive); ok {
		state.add(!m.forced, slog.Int("credit", a.credit))
	}
	state.add(m.sampled(), slog.Int("calls", s.Calls), slog.Float64("failure_rate", s.FailureRate))
	state.add(m.slowRate > 0, slog.Float64("slow_call_rate", s.SlowCallRate))
	return resilience.Description{Kind: "circuit", Settings: m.settings(), State: state}
}

func (r *rules) settings() []slog.Attr {
	var s attrs
	s.add(r.adaptive, slog.Bool("adaptive", true))
	s.add(!r.adaptive && r.failureRate == 0, slog.Int("failure_threshold", r.failureThreshold))
	s.add(r.failureRate > 0, slog.Float64("failure_rate", r.failureRate))
	s.add(r.slowRate > 0, slog.GroupAttrs("slow_calls", slog.Duration("slower_than", r.slowerThan), slog.Float64("rate", r.slowRate)))
	s.add(r.sampled() && r.countWindow == 0, slog.Duration("window", r.window))
	s.add(r.sampled() && r.countWindow > 0, slog.Int("count_window", r.countWindow))
	s.add(r.sampled(), slog.Int("minimum_calls", r.minimumCalls))
	s.add(true, slog.Duration("reset_timeout", r.resetTimeout))
	s.add(r.resetLimit > 0, slog.Duration("reset_backoff", r.resetLimit))
	s.add(true, slog.Duration("throttle_cooldown", r.throttleCooldown))
	s.add(!r.adaptive, slog.Int("half_open_probes", r.probes), slog.Int("success_threshold", r.successThreshold))
	s.add(r.shadow, slog.Bool("shadow", true))
	return s
}

type attrs []slog.Attr

func (a *attrs) add(wanted bool, more ...slog.Attr) {
	if wanted {
		*a = append(*a, more...)
	}
}
