package proof_test

import (
	"errors"
	"flag"
	"log"
	"log/slog"
	"testing"

	"pgregory.net/rapid"
)

var errPlanned = errors.New("planned")

// TestMain changes rapid's defaults. The command line is parsed later, and wins.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	slog.SetDefault(slog.New(lateHandler{slog.DiscardHandler}))
	m.Run()
}

// pick draws one of the values. Earlier ones are likelier, and are what a
// failing case shrinks to.
func pick[V any](t *rapid.T, label string, values ...V) V {
	return rapid.SampledFrom(values).Draw(t, label)
}

// when returns the option if it is wanted, and otherwise nil, which does nothing.
func when[O any](wanted bool, option O) (none O) {
	if wanted {
		return option
	}
	return none
}
