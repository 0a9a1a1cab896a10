package outage

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
)

var (
	compareAll = flag.Bool("compare", false, "run every library through the scenarios, and log the tables")
	saveTo     = flag.String("save", "", "with -compare, also write each scenario's figures as JSON to this `directory`")
)

// TestCompare is a test only because virtual time needs a *testing.T.
func TestCompare(t *testing.T) {
	if !*compareAll {
		t.Skip("a report rather than a check: run it with -compare -v")
	}
	var general map[string]tuning // stays empty if -run leaves the incidents out
	t.Run("incidents", func(t *testing.T) {
		all := standings(t)
		general = oneTunings(all)
		for _, c := range append(incidentTables(all), story(t, all)) {
			publish(t, c)
		}
	})
	t.Run(longCalls.name, func(t *testing.T) { publish(t, compareLongCalls(t)) })
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			publish(t, compare(t, s, general))
		})
	}
}

// publish logs c's table, and saves c if -save is set.
func publish(t *testing.T, c Comparison) {
	t.Log("\n" + c.Table)
	if *saveTo == "" {
		return
	}
	data, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(*saveTo, c.Scenario+".json"), data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestTuningsAreRankedByGoalsAndThenByCallsServed(t *testing.T) {
	scores := [][]score{
		{{kept: 1, served: 0.9}, {kept: 0, served: 0.9}},
		{{kept: 1, served: 0.5}, {kept: 1, served: 0.1}},
		{{kept: 0, served: 1}, {kept: 1, served: 0.2}},
	}
	for want, of := range []func([]score) score{
		func(s []score) score { return s[0] }, total, func(s []score) score { return s[1] },
	} {
		if got := best(scores, of); got != want {
			t.Errorf("chose tuning %d, want %d", got, want)
		}
	}
}
