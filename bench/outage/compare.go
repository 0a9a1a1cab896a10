package outage

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/resilience/resilience/bench/sim"
)

const seeds = 5

// A Comparison is how every library fared in one scenario.
type Comparison struct {
	Scenario string
	Table    string // in Markdown
	Rows     []Row
}

// A Row is one library in one configuration.
type Row struct {
	Library  string
	Tuned    bool
	Values   []float64    // the median of each of the scenario's metrics
	Cells    []string     // the same, as text
	Timeline []sim.Counts // with the first seed
}

// Label names the row.
func (r Row) Label() string {
	if r.Tuned {
		return r.Library + ", tuned"
	}
	return r.Library
}

func compare(t *testing.T, s scenario) Comparison {
	c := Comparison{Scenario: s.name}
	for _, l := range libraries {
		if s.policies.hedge && !l.hedges {
			continue
		}
		c.Rows = append(c.Rows, measure(t, s, Row{Library: l.name}, s.plain(l)))
		if s.tuning != nil {
			c.Rows = append(c.Rows, measure(t, s, Row{Library: l.name, Tuned: true}, s.tuned(l)))
		}
	}
	c.Table = table(s.metrics, c.Rows)
	return c
}

func measure(t *testing.T, s scenario, row Row, build func() sim.Guard) Row {
	results := make([]sim.Result, seeds)
	for s.Seed = range seeds {
		results[s.Seed] = sim.Run(t, s.Scenario, build)
	}
	row.Timeline = results[0].Timeline
	for _, m := range s.metrics {
		var values []float64
		for _, r := range results {
			values = append(values, m.of(r))
		}
		slices.Sort(values)
		median := values[seeds/2]
		row.Values, row.Cells = append(row.Values, median), append(row.Cells, m.text(median))
	}
	return row
}

func table(metrics []metric, rows []Row) string {
	var b strings.Builder
	b.WriteString("| Library |")
	for _, m := range metrics {
		if m.target != "" {
			m.title += " (target: " + m.target + ")"
		}
		fmt.Fprintf(&b, " %s |", m.title)
	}
	b.WriteString("\n|---|" + strings.Repeat("--:|", len(metrics)))
	for _, r := range rows {
		fmt.Fprintf(&b, "\n| %s |", r.Label())
		for i, m := range metrics {
			cell := r.Cells[i]
			if m.target != "" {
				cell += map[bool]string{true: ", met", false: ", missed"}[m.meets(r.Values[i])]
			}
			fmt.Fprintf(&b, " %s |", cell)
		}
	}
	return b.String()
}
