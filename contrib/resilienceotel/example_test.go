package resilienceotel_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/contrib/resilienceotel"
)

func ExampleInstrument() {
	pipeline := resilience.MustNew(
		resilience.WithName("users"),
		resilience.WithPolicies(circuit.New()),
	)
	users, stop, err := resilienceotel.Instrument(pipeline)
	if err != nil {
		log.Fatal(err)
	}
	defer stop()

	// A program would give the provider an exporter instead.
	reader := sdkmetric.NewManualReader()
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))

	ctx := context.Background()
	for range 8 {
		_ = resilience.Do(ctx, func(context.Context) error { return errors.New("down") }, users)
	}

	var collected metricdata.ResourceMetrics
	_ = reader.Collect(ctx, &collected)
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "resilience.rejections" {
			point := m.Data.(metricdata.Sum[int64]).DataPoints[0]
			policy, _ := point.Attributes.Value("resilience.policy")
			fmt.Println(point.Value, "rejected by", policy.AsString())
		}
	}
	// Output: 3 rejected by circuit
}
