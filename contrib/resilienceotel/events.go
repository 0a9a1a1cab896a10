package resilienceotel

import (
	"context"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
)

var stateAfter = map[string]circuit.State{
	circuit.EventOpened:   circuit.Open,
	circuit.EventHalfOpen: circuit.HalfOpen,
	circuit.EventClosed:   circuit.Closed,
}

// An eventMeter is the observer that counts each event once, and adds it to the
// caller's span.
type eventMeter struct {
	meter                                    *meter
	retries, rejections, transitions, others metric.Int64Counter
	kinds                                    vocabulary
}

func newEventMeter(m *meter) *eventMeter {
	return &eventMeter{
		meter:       m,
		retries:     m.counter("resilience.retries", "{retry}", "Retries that were scheduled."),
		rejections:  m.counter("resilience.rejections", "{rejection}", "Calls and attempts that a policy turned away."),
		transitions: m.counter("resilience.circuit.transitions", "{transition}", "Changes of a breaker's state that calls caused."),
		others:      m.counter("resilience.events", "{event}", "Events other than retries, rejections and transitions."),
	}
}

func (m *eventMeter) Observe(ctx context.Context, e resilience.Event) {
	m.count(ctx, e)
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		attrs := append(convert(e.Attrs), m.meter.pipeline)
		if e.Err != nil {
			// Not the message, which may quote a URL or a query.
			attrs = append(attrs, keyErrorType.String(errorType(e.Err)))
		}
		span.AddEvent(e.Name, trace.WithAttributes(attrs...))
	}
}

func (m *eventMeter) count(ctx context.Context, e resilience.Event) {
	name, reason := e.Name, reasonOf(e)
	policy, rejection := strings.CutSuffix(name, ".rejected")
	if !m.kinds.admit(name, reason) {
		name, policy, reason = other, other, ""
	}
	attrs := make([]attribute.KeyValue, 0, 4)
	if reason != "" {
		attrs = append(attrs, keyReason.String(reason))
	}
	if v, ok := find(e.Attrs, "shadow"); ok && v.Equal(slog.BoolValue(true)) {
		attrs = append(attrs, keyShadow.Bool(true))
	}

	counter := m.others
	switch state, transition := stateAfter[e.Name]; {
	case e.Name == retry.EventScheduled:
		counter, attrs = m.retries, nil
	case rejection:
		counter, attrs = m.rejections, append(attrs, keyPolicy.String(policy))
	case transition:
		counter, attrs = m.transitions, append(attrs, keyState.String(state.String()))
	default:
		attrs = append(attrs, keyEvent.String(name))
	}
	counter.Add(ctx, 1, m.meter.with(attrs...))
}

func reasonOf(e resilience.Event) string {
	key := "reason"
	if e.Name == circuit.EventRejected {
		key = "state"
	}
	if v, ok := find(e.Attrs, key); ok {
		return v.String()
	}
	return ""
}

func find(attrs []slog.Attr, key string) (slog.Value, bool) {
	for _, a := range attrs {
		if a.Key == key {
			return a.Value.Resolve(), true
		}
	}
	return slog.Value{}, false
}
