package resilienceotel_test

import (
	"context"
	"errors"
	"fmt"
	"go/build"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resilienceotel"
	"github.com/resilience/resilience/retry"
)

func TestInstrumentedPipelineHidesNothing(t *testing.T) {
	breaker := circuit.New()
	breaker.ForceOpen()
	r := newRig(t, breaker, resilience.NotIdempotent())
	equal(t, "name", r.Name(), "users")
	equal(t, "status", r.Status(), breaker.Status())
	equal(t, "lists the breaker", slices.ContainsFunc(r.Policies(), func(p resilience.Policy) bool {
		inner, ok := p.(resilience.Composite)
		return ok && inner.Policies()[0] == breaker
	}), true)

	idempotent := true
	err := resilience.Do(t.Context(), returning(nil), resilience.PolicyFunc(func(ctx context.Context, next resilience.Next) resilience.Result {
		idempotent = next.Idempotent()
		return next.Run(ctx)
	}), r.Pipeline)
	equal(t, "idempotent to a policy further out", idempotent, false)
	equal(t, "rejected", errors.Is(err, circuit.ErrOpen), true)
}

func TestHeldResultKeepsItsPermit(t *testing.T) {
	r := newRig(t, bulkhead.New(2))
	v, release, err := resilience.Hold(t.Context(), func(context.Context) (int, error) { return 7, nil }, nil, r.Pipeline)
	equal(t, "result", fmt.Sprint(v, err), "7 <nil>")
	r.want("bulkhead.in_flight", "1")
	release()
	r.want("bulkhead.in_flight", "0")
}

func TestStopEndsTheGaugesOfAReplacedPipeline(t *testing.T) {
	r := newRig(t, bulkhead.New(2))
	old, stopOld := r.Pipeline, r.stop
	r.use(bulkhead.New(5))
	r.want("bulkhead.limit", "7")
	stopOld()
	stopOld()
	r.want("bulkhead.limit", "5")
	r.stop()
	r.want("bulkhead.limit")

	_ = resilience.Do(t.Context(), returning(nil), old)
	r.want("calls", "outcome=success 1")
}

type refusingProvider struct{ noop.MeterProvider }

func (refusingProvider) Meter(string, ...metric.MeterOption) metric.Meter { return refusingMeter{} }

type refusingMeter struct{ noop.Meter }

func (refusingMeter) Float64Histogram(string, ...metric.Float64HistogramOption) (metric.Float64Histogram, error) {
	return nil, errDown
}

func TestBadArguments(t *testing.T) {
	const nilProvider = "resilienceotel: WithMeterProvider(nil): must be non-nil"
	tests := []struct {
		pipeline *resilience.Pipeline
		provider metric.MeterProvider
		want     string
	}{
		{nil, nil, "resilienceotel: Instrument(nil): must be non-nil\n" + nilProvider},
		{users(), (*sdkmetric.MeterProvider)(nil), nilProvider},
		{users(), refusingProvider{}, "resilienceotel: creating instruments: down"},
	}
	for _, tt := range tests {
		p, stop, err := resilienceotel.Instrument(tt.pipeline, resilienceotel.WithMeterProvider(tt.provider))
		stop()
		equal(t, "no pipeline", p == nil, true)
		equal(t, "error", fmt.Sprint(err), tt.want)

		_, err = resilienceotel.Wrapper(resilienceotel.WithMeterProvider(tt.provider))(tt.pipeline)
		equal(t, "the wrapper's error", fmt.Sprint(err), tt.want)
	}
}

func TestImportsNoSDKAndNothingInternal(t *testing.T) {
	p, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range p.Imports {
		if strings.Contains(path, "/sdk") || strings.Contains(path, "/internal") {
			t.Errorf("imports %s", path)
		}
	}
}

func BenchmarkCall(b *testing.B) {
	policies := []resilience.Policy{circuit.New(), bulkhead.New(32), retry.New()}
	for name, p := range map[string]*resilience.Pipeline{"bare": users(policies...), "instrumented": newRig(b, policies...).Pipeline} {
		b.Run(name, func(b *testing.B) {
			succeed := returning(nil)
			for b.Loop() {
				_ = resilience.Do(context.Background(), succeed, p)
			}
		})
	}
}
