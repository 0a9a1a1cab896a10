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

// throttled is the outcome of a call that a healthy dependency did not serve: it
// said "not now", or the work lost to other work.
const throttled = "throttled"

// A callMeter is the policy that counts and times calls.
type callMeter struct {
	meter      *meter
	calls      metric.Int64Counter
	duration   metric.Float64Histogram
	success    metric.MeasurementOption // made once, since most calls have it
	errorTypes vocabulary
}

func newCallMeter(m *meter) *callMeter {
	duration, err := m.Float64Histogram("resilience.call.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of calls, with their waits and retries. For a stream, the time to its first item."),
		metric.WithExplicitBucketBoundaries(durationBuckets...))
	m.err = errors.Join(m.err, err)
	c := &callMeter{meter: m, duration: duration, calls: m.counter("resilience.calls", "{call}", "Calls that have ended.")}
	c.success = m.with(keyOutcome.String(resilience.Success.String()))
	return c
}

// Run counts a stream when it ends, so that one which breaks is a failure. Its
// duration is still the wait for its first item: how long a stream lasts says
// nothing of how fast the dependency is.
func (c *callMeter) Run(ctx context.Context, next resilience.Next) resilience.Result {
	start, returned := time.Now(), false
	defer func() {
		if !returned { // recovering would lose the panic's stack
			c.record(ctx, time.Since(start), resilience.Failure.String(), typePanic)
		}
	}()
	r := next.Run(ctx)
	returned = true

	took := time.Since(start)
	if stream := r.Flow(); stream != nil {
		stream.OnEnd(func(end resilience.Result) resilience.Result {
			c.record(ctx, took, outcomeOf(end), errorType(end.Err))
			return end
		})
	} else {
		c.record(ctx, took, outcomeOf(r), errorType(r.Err))
	}
	return r
}

func outcomeOf(r resilience.Result) string {
	kind, outcome := r.Kind(), r.Verdict().Outcome
	if kind == resilience.KindContention || kind == resilience.KindThrottled && outcome != resilience.TripNow {
		return throttled
	}
	return outcome.String()
}

// record counts one call. An empty errType means that it returned no error.
func (c *callMeter) record(ctx context.Context, took time.Duration, outcome, errType string) {
	attrs := c.success
	switch {
	case errType != "":
		if !c.errorTypes.admit(errType, "") {
			errType = other
		}
		attrs = c.meter.with(keyOutcome.String(outcome), keyErrorType.String(errType))
	case outcome != resilience.Success.String():
		attrs = c.meter.with(keyOutcome.String(outcome))
	}
	c.duration.Record(ctx, took.Seconds(), attrs)
	c.calls.Add(ctx, 1, attrs)
}
