package outage

import (
	"fmt"

	"github.com/resilience/resilience/bench/sim"
)

// A metric is one column of a scenario's table.
type metric struct {
	title  string
	format string
	of     func(sim.Result) float64

	target string // empty if there is none
	meets  func(float64) bool
}

var (
	served      = metric{title: "Calls served", format: "%.1f%%", of: func(r sim.Result) float64 { return 100 * r.Success() }}
	faultServed = metric{title: "Calls served in the fault", format: "%.1f%%", of: func(r sim.Result) float64 { return 100 * r.InFault.Success() }}
	load        = metric{title: "Attempts a call", format: "%.2f", of: sim.Result.Load}
	faultLoad   = metric{title: "Attempts a call in the fault", format: "%.2f", of: func(r sim.Result) float64 { return r.InFault.Load() }}
	goodput     = metric{title: "Goodput, of capacity", format: "%.1f%%", of: func(r sim.Result) float64 { return 100 * r.Goodput / capacity }}
	p99         = metric{title: "p99", format: "%.0fms", of: func(r sim.Result) float64 { return float64(r.P99) / float64(ms) }}
	recovery    = metric{title: "Time to recover", format: "%.1fs", of: func(r sim.Result) float64 { return r.Recovery.Seconds() }}
)

func (m metric) atMost(limit float64) metric {
	m.target, m.meets = "at most "+m.text(limit), func(v float64) bool { return v <= limit }
	return m
}

func (m metric) atLeast(limit float64) metric {
	m.target, m.meets = "at least "+m.text(limit), func(v float64) bool { return v >= limit }
	return m
}

func (m metric) text(v float64) string {
	if v == sim.Never.Seconds() {
		return "never"
	}
	return fmt.Sprintf(m.format, v)
}
