package circuit

import (
	"context"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
)

// These events go to the pipelines of the call that caused them. A change caused
// through [Breaker.Allow] has no call, and goes to every pipeline that lists the
// breaker.
const (
	// EventOpened reports that the circuit opened. Its attributes are reason
	// (failure_threshold, failure_rate, slow_calls, throttled, probe_failed or
	// no_answers; for an adaptive breaker also mostly_failing or
	// mostly_refusing), retry_after, failures, and
	//
	//   - in consecutive mode, failure_threshold;
	//   - in rate mode, failure_rate and failure_rate_threshold;
	//   - with slow calls, slow_call_rate and slow_call_rate_threshold;
	//   - with either rate, observed_calls, and window_seconds or window_calls.
	EventOpened = "circuit.opened"
	// EventRejected reports a rejected call. Its attributes are state, and
	// retry_after if that is known. An adaptive breaker's are at debug level,
	// and its EventClosed sums them up.
	EventRejected = "circuit.rejected"
	// EventHalfOpen reports that the first probe was admitted or, for an
	// adaptive breaker, that a call succeeded.
	EventHalfOpen = "circuit.half_open"
	// EventClosed reports that the dependency has recovered. An adaptive
	// breaker's has the attributes lasted, the time since it opened, and
	// rejected, the number of EventRejected in that time.
	EventClosed = "circuit.closed"
)

// These events report manual changes, to every pipeline that lists the breaker.
// Each has the attribute from, the state before.
const (
	// EventForcedOpen reports [Breaker.ForceOpen], or [Breaker.ForceOpenFor]
	// with the attribute duration.
	EventForcedOpen = "circuit.forced_open"
	// EventForcedClosed reports [Breaker.ForceClosed], or
	// [Breaker.ForceClosedFor] with the attribute duration.
	EventForcedClosed = "circuit.forced_closed"
	// EventReset reports that the circuit is closed and deciding for itself.
	// Its attribute reason is manual for [Breaker.Reset], or expired for the end
	// of a timed force, which the next call notices.
	EventReset = "circuit.reset"
	// EventTripped reports that [Breaker.Trip] opened the circuit. Its attribute
	// is retry_after.
	EventTripped = "circuit.tripped"
)

// A reason is why a circuit opened, or which command moved it.
type reason struct{ name, text string }

var (
	reasonFailures    = reason{"failure_threshold", "failure threshold reached"}
	reasonFailureRate = reason{"failure_rate", "failure rate threshold reached"}
	reasonSlowCalls   = reason{"slow_calls", "slow call rate threshold reached"}
	reasonThrottled   = reason{"throttled", "told to back off"}
	reasonProbeFailed = reason{"probe_failed", "a probe failed"}
	reasonNoAnswers   = reason{"no_answers", "calls keep ending without an answer"}
	reasonFailing     = reason{"mostly_failing", "most calls are failing"}
	reasonRefusing    = reason{"mostly_refusing", "the dependency is turning most calls away"}

	reasonTripped = reason{name: "tripped"}
	reasonForced  = reason{name: "forced"}
	reasonManual  = reason{name: "manual"}  // Reset
	reasonExpired = reason{name: "expired"} // the end of a timed force
)

// command reports whether a move is announced even if it leaves the state as it was.
func (r reason) command() bool { return r == reasonForced || r == reasonManual || r == reasonExpired }

// A change is a transition and its grounds.
type change struct {
	from, to State
	reason   reason
	rules    *rules
	streak   int
	window   tally
	wait     time.Duration // until the next probe, or the end of a force
	lasted   time.Duration // since it left Closed
}

// Announcer is how pipelines hear of the changes that no call of theirs caused.
func (b *Breaker) Announcer() *resilience.Announcer { return &b.announcer }

// announce tells observers of the changes, and the callbacks even if those panic.
// err is that of the call, if it has ended.
func (b *Breaker) announce(by *call, changes []change, err error) {
	if len(changes) > 0 {
		defer b.reportChanges()
	}
	for _, c := range changes {
		var rejected int64
		if c.to == Closed {
			rejected = b.rejected.Swap(0)
		}
		switch {
		case c.reason.command() || c.reason == reasonTripped:
			e := c.manualEvent()
			e.Attrs = append(e.Attrs, slog.String("from", c.from.String()))
			b.announcer.Announce(c.rules.markShadow(e))
		case by == nil:
			b.announcer.Announce(c.rules.markShadow(c.event(nil, rejected)))
		default:
			by.next.EmitTransition(by.ctx, c.rules.markShadow(c.event(err, rejected)))
		}
	}
}

func event(level slog.Level, name, message string, attrs ...slog.Attr) resilience.Event {
	return resilience.Event{Name: name, Level: level, Message: message, Attrs: attrs}
}

func (c change) manualEvent() resilience.Event {
	var length attrs
	length.add(c.wait > 0, slog.Duration("duration", c.wait))
	switch {
	case c.reason == reasonTripped:
		return event(slog.LevelWarn, EventTripped, "circuit tripped", slog.Duration("retry_after", c.wait))
	case c.reason != reasonForced:
		return event(slog.LevelInfo, EventReset, "circuit reset", slog.String("reason", c.reason.name))
	case c.to == Open:
		return event(slog.LevelWarn, EventForcedOpen, "circuit forced open", length...)
	}
	return event(slog.LevelWarn, EventForcedClosed, "circuit forced closed", length...)
}

func (c change) event(err error, rejected int64) resilience.Event {
	switch {
	case c.to == Closed && c.rules.adaptive:
		return event(slog.LevelInfo, EventClosed, "circuit closed", slog.Duration("lasted", c.lasted), slog.Int64("rejected", rejected))
	case c.to == Closed:
		return event(slog.LevelInfo, EventClosed, "circuit closed")
	case c.to == HalfOpen && c.rules.adaptive:
		return event(slog.LevelInfo, EventHalfOpen, "circuit half-open: some calls succeed")
	case c.to == HalfOpen:
		return event(slog.LevelInfo, EventHalfOpen, "circuit half-open: probing")
	}
	e := event(slog.LevelWarn, EventOpened, "circuit opened: "+c.reason.text, c.grounds()...)
	e.Err = err
	return e
}

func (c change) grounds() []slog.Attr {
	r, attrs := c.rules, []slog.Attr{slog.String("reason", c.reason.name)}
	switch {
	case r.adaptive:
		attrs = append(attrs, slog.Int("failures", c.streak))
	case r.failureRate == 0:
		attrs = append(attrs, slog.Int("failure_threshold", r.failureThreshold), slog.Int("failures", c.streak))
	default:
		attrs = append(attrs, slog.Int("failures", c.window.failures),
			slog.Float64("failure_rate", c.window.failureRate()), slog.Float64("failure_rate_threshold", r.failureRate))
	}
	if r.slowRate > 0 {
		attrs = append(attrs,
			slog.Float64("slow_call_rate", c.window.slowRate()), slog.Float64("slow_call_rate_threshold", r.slowRate))
	}
	if r.sampled() {
		length := slog.Float64("window_seconds", r.window.Seconds())
		if r.countWindow > 0 {
			length = slog.Int("window_calls", r.countWindow)
		}
		attrs = append(attrs, length, slog.Int("observed_calls", c.window.calls))
	}
	return append(attrs, slog.Duration("retry_after", c.wait))
}

func (b *Breaker) emitRejection(ctx context.Context, next resilience.Next, err *OpenError) {
	e := event(slog.LevelWarn, EventRejected, "circuit rejected a call", slog.String("state", err.state.String()))
	e.Err = err
	if wait, ok := err.RetryAfter(); ok {
		e.Attrs = append(e.Attrs, slog.Duration("retry_after", wait))
	}
	r := b.rules.Load()
	if r.adaptive {
		e.Level = slog.LevelDebug
	}
	b.rejected.Add(1)
	next.Emit(ctx, r.markShadow(e))
}

func (r *rules) markShadow(e resilience.Event) resilience.Event {
	if r.shadow {
		e.Attrs = append(e.Attrs, slog.Bool("shadow", true))
	}
	return e
}
