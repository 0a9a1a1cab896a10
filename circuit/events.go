package circuit

import (
	"context"
	"log/slog"

	"github.com/resilience/resilience"
)

// Events go to the pipelines of the call that caused them. Changes made by hand
// or through [Breaker.Allow] have no call, and reach only [WithOnStateChange].
const (
	// EventOpened reports that the circuit opened. Its attributes are reason
	// (failure_threshold, failure_rate, slow_calls, throttled, probe_failed or
	// no_answers), retry_after, failures, and
	//
	//   - in consecutive mode, failure_threshold;
	//   - in rate mode, failure_rate and failure_rate_threshold;
	//   - with slow calls, slow_call_rate and slow_call_rate_threshold;
	//   - with either rate, observed_calls, and window_seconds or window_calls.
	EventOpened = "circuit.opened"
	// EventRejected reports a rejected call. Its attributes are state, and
	// retry_after if that is known.
	EventRejected = "circuit.rejected"
	// EventHalfOpen reports that the first probe was admitted.
	EventHalfOpen = "circuit.half_open"
	// EventClosed reports that the probes succeeded.
	EventClosed = "circuit.closed"
)

var openedBecause = map[reason]string{
	reasonFailures:    "failure threshold reached",
	reasonFailureRate: "failure rate threshold reached",
	reasonSlowCalls:   "slow call rate threshold reached",
	reasonThrottled:   "told to back off",
	reasonProbeFailed: "a probe failed",
	reasonNoAnswers:   "callers keep leaving without an answer",
}

func (b *Breaker) emitChange(ctx context.Context, next resilience.Next, c change, err error) {
	if !c.happened() || !next.Observed() {
		return
	}
	var e resilience.Event
	switch c.to {
	case Closed:
		e = resilience.Event{Name: EventClosed, Level: slog.LevelInfo, Message: "circuit closed"}
	case HalfOpen:
		e = resilience.Event{Name: EventHalfOpen, Level: slog.LevelInfo, Message: "circuit half-open: probing"}
	case Open:
		e = resilience.Event{
			Name: EventOpened, Level: slog.LevelWarn, Message: "circuit opened: " + openedBecause[c.reason],
			Err: err, Attrs: b.grounds(c),
		}
	}
	next.EmitTransition(ctx, b.shaded(e))
}

func (b *Breaker) grounds(c change) []slog.Attr {
	attrs := []slog.Attr{slog.String("reason", string(c.reason))}
	if b.failureRate == 0 {
		attrs = append(attrs, slog.Int("failure_threshold", b.failureThreshold), slog.Int("failures", c.streak))
	} else {
		attrs = append(attrs, slog.Int("failures", c.window.failures),
			slog.Float64("failure_rate", c.window.failureRate()), slog.Float64("failure_rate_threshold", b.failureRate))
	}
	if b.slowRate > 0 {
		attrs = append(attrs,
			slog.Float64("slow_call_rate", c.window.slowRate()), slog.Float64("slow_call_rate_threshold", b.slowRate))
	}
	if b.sampled() {
		length := slog.Float64("window_seconds", b.window.Seconds())
		if b.countWindow > 0 {
			length = slog.Int("window_calls", b.countWindow)
		}
		attrs = append(attrs, length, slog.Int("observed_calls", c.window.calls))
	}
	return append(attrs, slog.Duration("retry_after", c.wait))
}

func (b *Breaker) emitRejection(ctx context.Context, next resilience.Next, err *OpenError) {
	if !next.Observed() {
		return
	}
	attrs := []slog.Attr{slog.String("state", err.state.String())}
	if wait, ok := err.RetryAfter(); ok {
		attrs = append(attrs, slog.Duration("retry_after", wait))
	}
	next.Emit(ctx, b.shaded(resilience.Event{
		Name: EventRejected, Level: slog.LevelWarn, Message: "circuit rejected a call", Err: err, Attrs: attrs,
	}))
}

func (b *Breaker) shaded(e resilience.Event) resilience.Event {
	if b.shadow {
		e.Attrs = append(e.Attrs, slog.Bool("shadow", true))
	}
	return e
}
