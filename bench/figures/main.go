// Command figures measures, and rewrites the tables and plots of
// the pages in docs/measurements.
// Run it in the bench directory:
//
//	go run ./figures [-only outages|overload|cost]
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

var (
	only      = flag.String("only", "", "regenerate one `page`: outages, overload or cost")
	docs      = flag.String("docs", "../docs", "the `directory` of the manual")
	rounds    = flag.Int("rounds", 30, "how many times to run each benchmark")
	benchtime = flag.Duration("benchtime", 250*time.Millisecond, "how long to run each benchmark in a round")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := regenerate(); err != nil {
		log.Fatal("figures: ", err)
	}
}

func regenerate() error {
	if !slices.Contains([]string{"", "outages", "overload", "cost"}, *only) {
		return fmt.Errorf("-only is %q, want outages, overload or cost", *only)
	}
	if *rounds < 1 || flag.NArg() > 0 {
		return errors.New("want at least one round, and no arguments but flags")
	}
	scratch, err := os.MkdirTemp("", "figures")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	// Timings first, before the simulator has warmed the machine.
	for _, page := range []struct {
		name  string
		write func(scratch string) error
	}{{"cost", costFigures}, {"outages", outageFigures}, {"overload", overloadFigures}} {
		if *only != "" && *only != page.name {
			continue
		}
		if err := page.write(scratch); err != nil {
			return err
		}
	}
	return nil
}

// output runs a program and returns what it printed.
func output(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), nil
}
