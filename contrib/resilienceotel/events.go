package resilienceotel

import (
	"context"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/retry"
)

var stateAfter = map[string]circuit.State{
	circuit.EventOpened:   circuit.Open,
	circuit.EventHalfOpen: circuit.HalfOpen,
	circuit.EventClosed:   circuit.Closed,
}

// manualChanges are announced even if the breaker was in that state already.
var manualChanges = map[string]struct {
	to     circuit.State
	reason string
}{
	circuit.EventForcedOpen:   {circuit.Open, "forced"},
	circuit.EventForcedClosed: {circuit.Closed, "forced"},
	circuit.EventReset:        {circuit.Closed, "reset"},
	circuit.EventTripped:      {circuit.Open, "tripped"},
}

// An eventMeter is the observer that counts each event, and adds it to the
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
		transitions: m.counter("resilience.circuit.transitions", "{transition}", "Changes of a breaker's state."),
		others:      m.counter("resilience.events", "{event}", "Events other than retries, rejections and the transitions that calls cause."),
	}
}

func (m *eventMeter) Observe(ctx context.Context, e resilience.Event) {
	m.count(ctx, e)
	m.countManualChange(ctx, e)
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
	attrs := labels(e, reason)

	counter := m.others
	switch state, transition := stateAfter[e.Name]; {
	case e.Name == retry.EventScheduled:
		counter, attrs = m.retries, nil
	case ofEndpointCircuit(e):
		attrs = append(attrs, keyEvent.String(name))
	case rejection:
		counter, attrs = m.rejections, append(attrs, keyPolicy.String(policy))
	case transition:
		counter, attrs = m.transitions, append(attrs, keyState.String(state.String()))
	default:
		attrs = append(attrs, keyEvent.String(name))
	}
	counter.Add(ctx, 1, m.meter.with(attrs...))
}

// countManualChange keeps the transitions in step with the breaker's state.
func (m *eventMeter) countManualChange(ctx context.Context, e resilience.Event) {
	change, ok := manualChanges[e.Name]
	if !ok || ofEndpointCircuit(e) {
		return
	}
	if from, _ := find(e.Attrs, "from"); from.String() != change.to.String() {
		m.transitions.Add(ctx, 1, m.meter.with(append(labels(e, change.reason), keyState.String(change.to.String()))...))
	}
}

// ofEndpointCircuit reports whether e is from the breaker of one of a balancer's
// endpoints. That sends calls elsewhere, so it must not pass for the pipeline's.
func ofEndpointCircuit(e resilience.Event) bool {
	_, ok := find(e.Attrs, "endpoint")
	return ok && strings.HasPrefix(e.Name, "circuit.")
}

// labels returns the attributes that every counter of events shares.
func labels(e resilience.Event, reason string) []attribute.KeyValue {
	attrs := make([]attribute.KeyValue, 0, 4)
	if reason != "" {
		attrs = append(attrs, keyReason.String(reason))
	}
	if v, ok := find(e.Attrs, "shadow"); ok && v.Equal(slog.BoolValue(true)) {
		attrs = append(attrs, keyShadow.Bool(true))
	}
	return attrs
}

func reasonOf(e resilience.Event) string {
	key := "reason"
	switch e.Name {
	case circuit.EventRejected:
		key = "state"
	case chaos.EventInjected:
		key = "fault"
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
