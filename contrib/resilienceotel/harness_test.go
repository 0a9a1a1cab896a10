package resilienceotel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/contrib/resilienceotel"
)

var errDown = errors.New("down")

func returning(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func users(policies ...resilience.Policy) *resilience.Pipeline {
	return resilience.MustNew(resilience.WithName("users"), resilience.WithPolicies(policies...))
}

// A rig is a pipeline that reports to the real SDK.
type rig struct {
	*resilience.Pipeline
	t        testing.TB
	reader   *sdkmetric.ManualReader
	provider *sdkmetric.MeterProvider
	stop     func()
}

func newRig(t testing.TB, policies ...resilience.Policy) *rig {
	r := &rig{t: t, reader: sdkmetric.NewManualReader()}
	r.provider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	r.use(policies...)
	return r
}

func (r *rig) use(policies ...resilience.Policy) {
	var err error
	if r.Pipeline, r.stop, err = resilienceotel.Instrument(users(policies...), nil, resilienceotel.WithMeterProvider(r.provider)); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) call(err error) { _ = resilience.Do(context.Background(), returning(err), r.Pipeline) }

// series returns a metric's points, as sorted lines of attributes and value.
func (r *rig) series(name string) (lines []string) {
	r.t.Helper()
	var all metricdata.ResourceMetrics
	if err := r.reader.Collect(context.Background(), &all); err != nil {
		r.t.Fatal(err)
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != "resilience."+name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					lines = append(lines, fmt.Sprint(r.labels(p.Attributes), p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					lines = append(lines, fmt.Sprintf("%s%.2f", r.labels(p.Attributes), p.Value))
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					lines = append(lines, fmt.Sprintf("%s%d in %v%s", r.labels(p.Attributes), p.Count, p.Sum, m.Unit))
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// labels checks the pipeline's name, which every point has, and leaves it out.
func (r *rig) labels(set attribute.Set) string {
	name, _ := set.Value("resilience.pipeline")
	equal(r.t, "pipeline", name.AsString(), "users")
	var b strings.Builder
	for _, a := range set.ToSlice() {
		if a.Key != "resilience.pipeline" {
			fmt.Fprintf(&b, "%s=%v ", strings.TrimPrefix(string(a.Key), "resilience."), a.Value.AsInterface())
		}
	}
	return b.String()
}

func (r *rig) want(name string, lines ...string) {
	r.t.Helper()
	equal(r.t, name, r.series(name), lines)
}

func equal[V any](t testing.TB, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
