package outage

import (
	"strings"
	"testing"

	"github.com/resilience/resilience/bench/sim"
)

// incidentTables returns a table for each way of tuning, and one of the one tunings.
func incidentTables(all []standing) []Comparison {
	tunings := [][]string{{"Library", "Its one tuning"}}
	for _, s := range all {
		if s.one != nil {
			tunings = append(tunings, []string{s.name, s.one.String()})
		}
	}
	return []Comparison{
		{Scenario: "tunings", Table: markdown(tunings)},
		{Scenario: "defaults", Table: incidentTable(all, "")},
		{Scenario: "one-tuning", Table: incidentTable(all, OneTuning)},
		{Scenario: "hindsight", Table: incidentTable(all, Hindsight)},
	}
}

func incidentTable(all []standing, tuned string) string {
	lines := [][]string{{"Incident"}}
	for _, in := range incidents {
		lines = append(lines, []string{in.title})
	}
	for _, s := range all {
		for i, results := range s.results[tuned] {
			if i == 0 {
				lines[0] = append(lines[0], s.name)
			}
			lines[i+1] = append(lines[i+1], incidents[i].cell(results))
		}
	}
	return markdown(lines)
}

// compareLongCalls gives each pipeline's worst figures of ten seeds.
func compareLongCalls(t *testing.T) Comparison {
	lines := [][]string{{"Pipeline", longCalls.title}}
	for _, l := range longCallPipelines {
		lines = append(lines, []string{l.name, longCalls.cell(longCalls.play(t, 2*seeds, l.build))})
	}
	return Comparison{Scenario: longCalls.name, Table: markdown(lines)}
}

// cell gives the worst of each metric.
func (in incident) cell(results []sim.Result) string {
	var figures []string
	for _, m := range in.metrics {
		figures = append(figures, m.title+" "+m.text(m.worst(results)))
	}
	return strings.Join(figures, "<br>")
}

// A Trouble is one of the faults in the [Story].
type Trouble struct {
	Label string
	sim.Phase
}

// Story is the faults in the picture of calls served over time.
var Story = []Trouble{
	{"down for 0.3s", sim.Phase{From: 10 * sec, Until: 10*sec + 300*ms, Behavior: down}},
	{"half of attempts fail", sim.Phase{From: 80 * sec, Until: 110 * sec, Behavior: sim.Mix(0.5, down, healthy)}},
	{"hung for 10s", sim.Phase{From: 150 * sec, Until: 160 * sec, Behavior: sim.Hangs()}},
}

// story plays the Story to each library, with its defaults and its one tuning.
func story(t *testing.T, all []standing) Comparison {
	in := incident{Scenario: sim.Scenario{Rate: 200, Length: 220 * sec, Healthy: healthy, Fault: sim.Fault{Until: 220 * sec, Behavior: healthy}}}
	for _, trouble := range Story {
		in.Fault.Phases = append(in.Fault.Phases, trouble.Phase)
	}
	c, metrics := Comparison{Scenario: "story"}, []metric{served, load}
	add := func(row Row, build *tuning, l library) {
		r := in.play(t, 1, l.forIncident(build))[0]
		row.Timeline = r.Timeline
		for _, m := range metrics {
			row.Cells = append(row.Cells, m.text(m.of(r)))
		}
		c.Rows = append(c.Rows, row)
	}
	for _, s := range all {
		add(Row{Library: s.name}, nil, s.library)
		if s.one != nil {
			add(Row{Library: s.name, Tuning: OneTuning}, s.one, s.library)
		}
	}
	c.Table = table(metrics, c.Rows)
	return c
}
