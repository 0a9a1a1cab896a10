package outage

import "testing"

// With -v it logs the table of figures.
func TestBreakerBacksOffAndReturnsWhenCallsAreLong(t *testing.T) {
	n := 2 * testSeeds(t)
	metrics := append([]metric{served.atLeast(0)}, longCalls.metrics...)
	var rows []Row
	for i, l := range longCallPipelines {
		results, row, met := longCalls.play(t, n, l.build), Row{Library: l.name}, true
		for _, m := range metrics {
			row.Cells = append(row.Cells, m.text(m.worst(results)))
			met = met && m.meets(m.worst(results))
		}
		// Targets that a pipeline with no breaker meets would show nothing.
		if i == 0 && !met || l.name == noLimiter.name && met {
			t.Errorf("%s: meeting the targets is %v", l.name, met)
		}
		rows = append(rows, row)
	}
	t.Logf("%s. The worst of %d seeds:\n%s", longCalls.title, n, table(metrics, rows))
}
