package resilienceotel

import (
	"context"
	"errors"
	"math"
	"strings"

	"go.opentelemetry.io/otel/metric"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/bulkhead"
	"github.com/resilience/resilience/cache"
	"github.com/resilience/resilience/chaos"
	"github.com/resilience/resilience/circuit"
	"github.com/resilience/resilience/hedge"
	"github.com/resilience/resilience/keyed"
	"github.com/resilience/resilience/ratelimit"
)

// otherGauges is the instrument for gauges that are not listed below. One cannot
// be made on demand, because a callback must name its instruments in advance.
const otherGauges = "gauge"

var gaugeInstruments = []struct{ name, unit, description string }{
	{circuit.GaugeState, "{breaker}", "Breakers in each state."},
	{bulkhead.GaugeInFlight, "{call}", "Bulkhead permits that are held."},
	{bulkhead.GaugeWaiting, "{call}", "Calls that are waiting for a bulkhead permit."},
	{bulkhead.GaugeLimit, "{call}", "Bulkhead permits in all, under the limit in force."},
	{ratelimit.GaugeAvailable, "{token}", "Tokens that rate limiters have in hand."},
	{ratelimit.GaugeWaiting, "{call}", "Calls that are waiting for a token."},
	{hedge.GaugeBudget, "{hedge}", "Hedges that budgets have in hand."},
	{keyed.GaugeUsage, "{key}", "Keys that have a policy."},
	{keyed.GaugeLimit, "{key}", "Keys that there is room for."},
	{cache.GaugeEntries, "{entry}", "Values that caches hold."},
	{cache.GaugeLimit, "{entry}", "Values that there is room for."},
	{cache.GaugeStaleEntries, "{entry}", "Cached values whose latest fetch failed."},
	{cache.GaugeFetching, "{key}", "Keys that are being fetched."},
	{chaos.GaugeEnabled, "{injector}", "Fault injectors that are on."},
	{balance.GaugeEndpoints, "{endpoint}", "Endpoints in each state."},
	{otherGauges, "{item}", "Gauges of other policies."},
}

// A gaugeMeter reads the policies' gauges when metrics are collected. They are
// up-down counters to OpenTelemetry, since they add up.
type gaugeMeter struct {
	meter       *meter
	root        resilience.Policy
	instruments map[string]metric.Int64ObservableUpDownCounter
	endpoints   endpointGauges
	kinds       vocabulary
}

func newGaugeMeter(m *meter, root resilience.Policy) *gaugeMeter {
	g := &gaugeMeter{meter: m, root: root, endpoints: newEndpointGauges(m), instruments: make(map[string]metric.Int64ObservableUpDownCounter)}
	for _, i := range gaugeInstruments {
		instrument, err := m.Int64ObservableUpDownCounter(prefix+i.name, metric.WithUnit(i.unit), metric.WithDescription(i.description))
		g.instruments[i.name], m.err = instrument, errors.Join(m.err, err)
	}
	return g
}

func (g *gaugeMeter) register() (metric.Registration, error) {
	all := []metric.Observable{g.endpoints.share, g.endpoints.latency, g.endpoints.failureRate}
	for _, instrument := range g.instruments {
		all = append(all, instrument)
	}
	return g.meter.RegisterCallback(g.observe, all...)
}

func (g *gaugeMeter) observe(_ context.Context, o metric.Observer) error {
	type kind struct{ instrument, name, attrs string }
	sums := make(map[kind]resilience.Gauge)
	var endpoints []balance.EndpointSnapshot
	balancerDepth := math.MaxInt // of the one that the walk is inside
	for node := range resilience.Walk(g.root) {
		if node.Depth <= balancerDepth {
			balancerDepth = math.MaxInt
		}
		if b, ok := node.Policy.(balancer); ok && !node.Repeat {
			endpoints, balancerDepth = append(endpoints, b.Snapshot()...), min(balancerDepth, node.Depth)
		}
		r, ok := node.Policy.(resilience.GaugeReporter)
		if !ok || node.Repeat {
			continue
		}
		for _, gauge := range r.Gauges() {
			if gauge.Name == circuit.GaugeState && node.Depth > balancerDepth {
				continue // an endpoint's open circuit does not cut the dependency off
			}
			k := kind{instrument: g.instrumentFor(node.Policy, gauge.Name), name: gauge.Name}
			for _, a := range gauge.Attrs {
				k.attrs += a.Key + "=" + a.Value.Resolve().String() + ","
			}
			if !g.kinds.admit(k.name, k.attrs) {
				k, gauge.Name, gauge.Attrs = kind{instrument: otherGauges, name: other}, other, nil
			}
			gauge.Value += sums[k].Value
			sums[k] = gauge
		}
	}
	g.endpoints.observe(g.meter, o, endpoints)
	for k, gauge := range sums {
		attrs := convert(gauge.Attrs)
		if k.instrument == otherGauges {
			attrs = append(attrs, keyGauge.String(gauge.Name))
		}
		o.ObserveInt64(g.instruments[k.instrument], gauge.Value, g.meter.with(attrs...))
	}
	return nil
}

// instrumentFor returns the name of the instrument for a gauge of p.
func (g *gaugeMeter) instrumentFor(p resilience.Policy, gauge string) string {
	if _, ok := g.instruments[gauge]; !ok {
		return otherGauges
	}
	// A program's own policy may well have a gauge such as "cache.entries".
	if kind, _, _ := strings.Cut(gauge, "."); kind == "cache" || kind == "chaos" {
		if d, ok := p.(resilience.Describer); !ok || d.Describe().Kind != kind {
			return otherGauges
		}
	}
	return gauge
}
