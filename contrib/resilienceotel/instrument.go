package resilienceotel

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/resilience/resilience"
)

const scopeName = "github.com/resilience/resilience/contrib/resilienceotel"

type config struct {
	provider metric.MeterProvider
	name     string
	err      error
}

// An Option configures [Instrument] or [Wrapper]. A nil Option does nothing.
type Option func(*config)

// WithMeterProvider records metrics with p. The default is the global provider,
// which may be set after the call to [Instrument].
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(c *config) {
		if v := reflect.ValueOf(p); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			c.err = errors.New("resilienceotel: WithMeterProvider(nil): must be non-nil")
		}
		c.provider = p
	}
}

// WithName reports the pipeline under name, in place of its own. An HTTP client
// needs it, since its pipeline has none.
func WithName(name string) Option { return func(c *config) { c.name = name } }

// Instrument returns a pipeline to use in place of p. It has p's name and
// behaves as p does, and reports the calls that go through it.
//
// The meter provider keeps p, to read its gauges, until stop is called. Call it
// when the pipeline is replaced, or the old one's gauges are added to the new
// one's; a pipeline that lasts as long as the program needs no stop. Calls still
// in flight are counted. Stop is never nil, and may be called more than once.
func Instrument(p *resilience.Pipeline, opts ...Option) (instrumented *resilience.Pipeline, stop func(), err error) {
	c := config{provider: otel.GetMeterProvider()}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if p == nil {
		c.err = errors.Join(errors.New("resilienceotel: Instrument(nil): must be non-nil"), c.err)
	}
	if c.err != nil {
		return nil, func() {}, c.err
	}

	m := &meter{Meter: c.provider.Meter(scopeName), pipeline: keyPipeline.String(cmp.Or(c.name, p.Name()))}
	calls, events := newCallMeter(m), newEventMeter(m)
	gauges := newGaugeMeter(m, p)
	var registration metric.Registration
	if m.err == nil {
		registration, m.err = gauges.register()
	}
	if m.err != nil {
		return nil, func() {}, fmt.Errorf("resilienceotel: creating instruments: %w", m.err)
	}
	stop = sync.OnceFunc(func() {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	})
	// The result must be a Pipeline: a NotIdempotent inside any other wrapper
	// would be hidden from the policies around it.
	return resilience.MustNew(
		resilience.WithName(p.Name()), resilience.WithObserver(events), resilience.WithPolicies(calls, p),
	), stop, nil
}

// Wrapper returns [Instrument] in the form that the WithWrapper options of
// resiliencehttp, resiliencegrpc, resilienceconfig and cache take. It never stops
// reporting, so it is for clients and caches that last as long as the program.
func Wrapper(opts ...Option) func(*resilience.Pipeline) (*resilience.Pipeline, error) {
	return func(p *resilience.Pipeline) (*resilience.Pipeline, error) {
		instrumented, _, err := Instrument(p, opts...)
		return instrumented, err
	}
}

// A meter makes the instruments of one pipeline, and collects their errors.
type meter struct {
	metric.Meter
	pipeline attribute.KeyValue
	err      error
}

func (m *meter) counter(name, unit, description string) metric.Int64Counter {
	c, err := m.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
	m.err = errors.Join(m.err, err)
	return c
}

func (m *meter) gauge(name, unit, description string) metric.Float64ObservableGauge {
	g, err := m.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	m.err = errors.Join(m.err, err)
	return g
}

func (m *meter) with(attrs ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(append(attrs, m.pipeline)...))
}
