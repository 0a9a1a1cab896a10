package balance

import (
	"iter"
	"log/slog"
	"time"

	"github.com/resilience/resilience"
)

// GaugeEndpoints is the name of the gauges that count a balancer's endpoints. There
// is one for each [State], in the attribute state.
const GaugeEndpoints = "balance.endpoints"

// A State says whether an endpoint gets its share of calls.
type State string

const (
	// Healthy is an endpoint that is chosen on its latency and load.
	Healthy State = "healthy"
	// Failing is one that fails 15% or more of its calls, and so gets few.
	Failing State = "failing"
	// SetAside is one that asked for a wait, or whose policy rejects calls for now.
	SetAside State = "set_aside"
)

// An EndpointSnapshot is one endpoint at one moment.
type EndpointSnapshot struct {
	// Label names it with no secret: see [WithLabel].
	Label string
	State State
	// Share is its part of the attempts of about the last ten seconds, from 0 to 1.
	Share float64
	// Latency is the mean of its recent attempts, or 0 if none has been answered.
	// For a stream it is the time to the first item.
	Latency time.Duration
	// FailureRate is the part of its recent attempts that failed or got "not now".
	FailureRate float64
	InFlight    int
}

// Snapshot returns the endpoints in their order, for a health page.
func (b *Balancer[E]) Snapshot() []EndpointSnapshot {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, attempts := time.Now(), 0.0
	all := make([]EndpointSnapshot, len(b.members))
	for i, m := range b.members {
		all[i] = EndpointSnapshot{
			Label: m.label, State: Healthy, Share: m.attempts.left(now, shareTime), Latency: time.Duration(m.latency.value),
			FailureRate: m.failures.left(now, shareTime), InFlight: m.inFlight,
		}
		if m.asideUntil.After(now) {
			all[i].State = SetAside
		} else if all[i].FailureRate >= failingShare {
			all[i].State = Failing
		}
		attempts += all[i].Share
	}
	for i := range all {
		if attempts > 0 {
			all[i].Share /= attempts
		}
	}
	return all
}

// Gauges implements [resilience.GaugeReporter].
func (b *Balancer[E]) Gauges() (gauges []resilience.Gauge) {
	count := make(map[State]int64)
	for _, e := range b.Snapshot() {
		count[e.State]++
	}
	for _, s := range []State{Healthy, Failing, SetAside} {
		gauges = append(gauges, resilience.Gauge{Name: GaugeEndpoints, Attrs: []slog.Attr{slog.String("state", string(s))}, Value: count[s]})
	}
	return gauges
}

// Describe implements [resilience.Describer].
func (b *Balancer[E]) Describe() resilience.Description {
	return resilience.Description{
		Kind:     "balance",
		Settings: []slog.Attr{slog.Bool("failover", b.failover)},
		State:    []slog.Attr{slog.Int("endpoints", len(b.current()))},
	}
}

// Policies implements [resilience.Composite], with each endpoint's policy.
func (b *Balancer[E]) Policies() (policies []resilience.Policy) {
	for _, p := range b.Keyed() {
		policies = append(policies, p)
	}
	return policies
}

// Keyed implements [resilience.KeyedComposite]. The keys are the endpoints' labels.
func (b *Balancer[E]) Keyed() iter.Seq2[slog.Value, resilience.Policy] {
	return func(yield func(slog.Value, resilience.Policy) bool) {
		for _, m := range b.current() {
			if !yield(slog.StringValue(m.label), m.policy) {
				return
			}
		}
	}
}

// Announcer passes on what the endpoints' policies announce.
func (b *Balancer[E]) Announcer() *resilience.Announcer { return &b.announcer }
