package proof_test

import (
	"errors"
	"flag"
	"log"
	"log/slog"
	"testing"

	"pgregory.net/rapid"
)

var (
	thorough = flag.Bool("thorough", false, "draw many more cases, and soak for longer")

	errPlanned = errors.New("planned")
)

// The flags' values in an ordinary run, and with -thorough.
var defaults = map[string]struct{ ordinary, thorough string }{
	"rapid.seed":       {"1", "1"},
	"rapid.nofailfile": {"true", "true"},
	"rapid.checks":     {"500", "10000"},
	"outages":          {"8", "100"},
	"soak":             {"0s", "30s"},
}

// TestMain applies the defaults to the flags that the command line does not set.
func TestMain(m *testing.M) {
	flag.Parse()
	flag.Visit(func(f *flag.Flag) { delete(defaults, f.Name) })
	for name, d := range defaults {
		value := d.ordinary
		if *thorough {
			value = d.thorough
		}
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
