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
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			c := compare(t, s)
			t.Log("\n" + c.Table)
			if *saveTo == "" {
				return
			}
			data, err := json.Marshal(c)
			if err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(filepath.Join(*saveTo, s.name+".json"), data, 0o600); err != nil {
				t.Fatal(err)
			}
		})
	}
}
