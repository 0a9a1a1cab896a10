package resilienceotel

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/resilience/resilience"
)

// The SDK's default buckets are meant for milliseconds.
var durationBuckets = []float64{0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60}

// A callMeter is the policy that counts and times calls.
type callMeter struct {
	meter      *meter
	calls      metric.Int64Counter
	duration   metric.Float64Histogram
	byOutcome  [resilience.Inconclusive + 1]metric.MeasurementOption
	errorTypes vocabulary
}

func newCallMeter(m *meter) *callMeter {
	duration, err := m.Float64Histogram("resilience.call.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of calls, with their waits and retries."),
		metric.WithExplicitBucketBoundaries(durationBuckets...))
	m.err = errors.Join(m.err, err)
	c := &callMeter{meter: m, duration: duration, calls: m.counter("resilience.calls", "{call}", "Calls that have ended.")}
	for o := range c.byOutcome {
		c.byOutcome[o] = m.with(keyOutcome.String(resilience.Outcome(o).String()))
	}
	return c
}

func (c *callMeter) Run(ctx context.Context, next resilience.Next) resilience.Result {
	// These stand if next does not return. Recovering would lose the stack.
	outcome, errType := resilience.Failure, typePanic
	start := time.Now()
	defer func() { c.record(ctx, time.Since(start), outcome, errType) }()

	r := next.Run(ctx)
	outcome, errType = r.Verdict().Outcome, errorType(r.Err)
	return r
}

func (c *callMeter) record(ctx context.Context, took time.Duration, outcome resilience.Outcome, errType string) {
	attrs := c.byOutcome[outcome]
	c.duration.Record(ctx, took.Seconds(), attrs)
	if errType != "" {
		if !c.errorTypes.admit(errType, "") {
			errType = other
		}
		attrs = c.meter.with(keyOutcome.String(outcome.String()), keyErrorType.String(errType))
	}
	c.calls.Add(ctx, 1, attrs)
}
