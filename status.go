package resilience

import "log/slog"

// A Status says what would be lost if a policy were replaced by a new one. The
// zero Status is idle and healthy.
type Status struct {
	// Busy means that it has calls in flight or is holding calls back, as an
	// open circuit does. Replacing it would let too many calls through.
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

// A Description says what a policy is, for people: a debug page shows it.
type Description struct {
	// Kind is what sort of policy it is, such as "circuit".
	Kind string
	// Settings are those in force, under their keys in a settings file.
	Settings []slog.Attr
	// State is what it knows right now and its gauges do not show.
	State []slog.Attr
}

// A Describer is a policy that can say what it is, as the built-in ones do.
type Describer interface {
	Describe() Description
}
