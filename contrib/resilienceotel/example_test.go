package resilienceotel_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"go.opentelemetry.io/otel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/contrib/resilienceotel"
	"github.com/resilience/resilience/resiliencehttp"
	"github.com/resilience/resilience/standard"
)

func ExampleInstrument() {
	users, stop, err := resilienceotel.Instrument(standard.New("users", 2*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer stop()

	// A program would give the provider an exporter instead.
	reader := sdkmetric.NewManualReader()
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))

	ctx := context.Background()
	_ = resilience.Do(ctx, func(context.Context) error { return errors.New("down") }, users)

	var collected metricdata.ResourceMetrics
	_ = reader.Collect(ctx, &collected)
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "resilience.calls" {
			point := m.Data.(metricdata.Sum[int64]).DataPoints[0]
			outcome, _ := point.Attributes.Value("resilience.outcome")
			fmt.Println(point.Value, outcome.AsString())
		}
	}
	// Output: 1 failure
}

func ExampleWrapper() {
	client := resiliencehttp.NewAdaptiveClient(
		resiliencehttp.WithWrapper(resilienceotel.Wrapper(resilienceotel.WithName("outbound"))))

	fmt.Println(client.Transport.(*resiliencehttp.Transport).Err())
	// Output: <nil>
}
