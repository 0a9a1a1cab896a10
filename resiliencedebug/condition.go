package resiliencedebug

import (
	"fmt"
	"slices"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/circuit"
)

// Policies are known by their methods, so that those of other modules, such as a
// fleet's breaker, are understood as ours are.
type (
	circuitReporter interface{ Snapshot() circuit.Snapshot }
	circuitDetails  interface {
		Shadow() bool
		ForcedFor() time.Duration
	}
	balancer interface {
		Snapshot() []balance.EndpointSnapshot
	}
	fleetMember      interface{ StoreReachable() bool }
	settingsReporter interface {
		SettingsError() (since time.Time, err error)
	}
)

// A finding is what the state of one policy means to an operator.
type finding struct {
	health    health
	status    string // a word or two
	note      string // a sentence, if it is doing something out of the ordinary
	tripped   bool   // it is a circuit that is forced, or not closed
	forgotten bool   // it is a circuit that is half-open only because nobody calls it
	failures  int    // in a row, before a circuit that is still closed
	rehearsal bool
}

func (in inspector) find(p resilience.Policy, record keyRecord) finding {
	switch known := p.(type) {
	case circuitReporter:
		s := known.Snapshot()
		if s.State == circuit.Closed && !s.Forced {
			return finding{health: healthy, status: "closed", failures: s.ConsecutiveFailures}
		}
		f := in.findInCircuit(known, s, record)
		f.tripped = true
		return f
	case injector:
		if resilience.StatusOf(p).Busy {
			return finding{health: degraded, status: "on", note: "Chaos is on: faults are being injected on purpose.", rehearsal: true}
		}
		return finding{status: "off"}
	}
	return finding{}
}

func (in inspector) findInCircuit(b circuitReporter, s circuit.Snapshot, record keyRecord) finding {
	forcedFor, shadow := "", false
	if details, ok := b.(circuitDetails); ok {
		forcedFor, shadow = " until it is reset", details.Shadow()
		if d := details.ForcedFor(); d > 0 {
			forcedFor = " for another " + durationText(d.Round(time.Second))
		}
	}
	switch {
	case s.State == circuit.Closed:
		return finding{health: degraded, status: "forced closed", note: "Circuit forced closed" + forcedFor + ": every call goes through."}
	case shadow:
		return finding{health: degraded, status: "would be open", note: "Circuit in shadow mode: it would be rejecting calls."}
	case s.State == circuit.HalfOpen:
		f := finding{health: degraded, status: "half-open", note: "Circuit half-open: trying some calls to see if it is back."}
		f.forgotten = s.Probes == 0 && in.now.Sub(record.last) > window
		// Until a probe succeeds it is as bad as open, or health would change with each probe.
		if !f.forgotten && s.ProbeSuccesses == 0 && (s.Probes > 0 || !record.probed) {
			f.health = failing
		}
		return f
	case s.Forced:
		return finding{health: failing, status: "forced open", note: "Circuit forced open" + forcedFor + ": rejecting every call."}
	case s.RetryAfter < time.Second:
		return finding{health: failing, status: "open", note: "Circuit open: rejecting calls, next probe within 1s."}
	}
	return finding{health: failing, status: "open", note: "Circuit open: rejecting calls, next probe in " + durationText(s.RetryAfter.Round(time.Second)) + "."}
}

var endpointNotes = map[balance.State]string{
	balance.Failing:  "Endpoint failing: calls go to others where they can.",
	balance.SetAside: "Endpoint set aside for now: calls go to others where they can.",
}

// A condition sums up the findings of a group's policies.
type condition struct {
	*group
	record    keyRecord
	health    health
	since     time.Time
	notes     []string
	rehearsal bool
	storeLost bool
	setbacks  int64 // recent failures and warnings, which rank keys whose circuits are closed
	// grave is the part of health that counts against the whole pipeline. It leaves
	// out a key's occasional failure, and the circuit of a key that nobody calls.
	grave health
}

func (in inspector) examine(g *group, record keyRecord) *condition {
	c := &condition{group: g, record: record, health: healthy}
	failures := 0
	for _, n := range g.nodes {
		if m, ok := n.policy.(fleetMember); ok && !m.StoreReachable() {
			c.storeLost = true
		}
		f := in.find(n.policy, record)
		failures = max(failures, f.failures)
		if f.note == "" {
			continue
		}
		c.health, c.rehearsal = max(c.health, f.health), c.rehearsal || f.rehearsal
		if !g.keyed || !f.forgotten {
			c.grave = max(c.grave, f.health)
		}
		if f.tripped {
			c.since = record.opened
		}
		if !slices.Contains(c.notes, f.note) {
			c.notes = append(c.notes, f.note)
		}
	}
	if note := endpointNotes[g.endpoint.State]; note != "" && !c.grave.Troubled() {
		c.health, c.grave, c.notes, c.since = degraded, degraded, []string{note}, record.first
		if g.endpoint.FailureRate >= 0.5 { // as for a pipeline
			c.health = failing
		}
	}
	if g.keyed && c.notes == nil {
		if c.setbacks = int64(failures); failures > 0 {
			c.notes = append(c.notes, quantity(failures, "failure")+" in a row.")
			c.health = degraded
		}
		if in.now.Sub(record.last) <= recent {
			c.notes = append(c.notes, fmt.Sprintf("%s, the last being %s.", quantity(record.count, "event"), record.event))
			c.setbacks += record.count
			if !recoveries[record.event] {
				c.health, c.since = degraded, record.first
			}
		}
	}
	return c
}
