package resilienceotel

import (
	"cmp"
	"slices"

	"go.opentelemetry.io/otel/metric"

	"github.com/resilience/resilience/balance"
)

type balancer interface {
	Snapshot() []balance.EndpointSnapshot
}

// endpointGauges have a series for each endpoint. Their values do not add up, so
// to OpenTelemetry they are gauges.
type endpointGauges struct{ share, latency, failureRate metric.Float64ObservableGauge }

func newEndpointGauges(m *meter) endpointGauges {
	return endpointGauges{
		share:       m.gauge("resilience.balance.share", "{share}", "An endpoint's part of recent attempts."),
		latency:     m.gauge("resilience.balance.latency", "s", "The mean duration of an endpoint's recent attempts."),
		failureRate: m.gauge("resilience.balance.failure_rate", "{share}", "The part of an endpoint's recent attempts that failed."),
	}
}

// observe reports the worst endpoints. A vocabulary would not do: endpoints come
// and go, and it would fill up with those that have gone.
func (g endpointGauges) observe(m *meter, o metric.Observer, all []balance.EndpointSnapshot) {
	slices.SortStableFunc(all, func(a, b balance.EndpointSnapshot) int {
		return cmp.Or(cmp.Compare(b.FailureRate, a.FailureRate), cmp.Compare(b.Latency, a.Latency))
	})
	// Backward, so that of two with the same label the worse is recorded last, and stays.
	for _, e := range slices.Backward(all[:min(len(all), maxTerms)]) {
		if !exportable(e.Label) {
			e.Label = other
		}
		attrs := m.with(keyEndpoint.String(e.Label))
		o.ObserveFloat64(g.share, e.Share, attrs)
		o.ObserveFloat64(g.latency, e.Latency.Seconds(), attrs)
		o.ObserveFloat64(g.failureRate, e.FailureRate, attrs)
	}
}
