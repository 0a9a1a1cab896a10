package resilience

import "log/slog"

// A Status says what would be lost if a policy were replaced by a new one. The
// zero Status is idle and healthy.
type Status struct {
	// Busy means that it has calls in flight or is holding calls back, as an
	// open circuit does. A new one would let through calls that it would not.
	Busy bool
	// Degraded means that it remembers recent trouble, such as failures that
	// have not yet opened a circuit.
	Degraded bool
}

// A StatusReporter is a policy with state worth keeping. Any other policy
// counts as idle and healthy.
type StatusReporter interface {
	Status() Status
}

// A Gauge is a count that a policy has right now. Gauges with the same name and
// attributes add up across policies.
type Gauge struct {
	// Name is a constant of the policy's package, such as "bulkhead.in_flight".
	Name string
	// Attrs tell apart gauges of one name. They take few values.
	Attrs []slog.Attr
	Value int64
}

// A GaugeReporter is a policy with gauges of its own, for telemetry.
type GaugeReporter interface {
	Gauges() []Gauge
}

// A Composite is a policy made of others, as a [Pipeline] is. Telemetry walks
// composites to find the gauges.
type Composite interface {
	Policies() []Policy
}

// Status combines the statuses of the pipeline's policies.
func (p *Pipeline) Status() Status {
	var all Status
	for _, policy := range p.policies {
		if r, ok := policy.(StatusReporter); ok {
			s := r.Status()
			all.Busy = all.Busy || s.Busy
			all.Degraded = all.Degraded || s.Degraded
		}
	}
	return all
}
