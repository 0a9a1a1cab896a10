package main

import (
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// The rows of the table, in order. A benchmark or a library must be listed to appear.
var (
	peers = []string{"context", "iterator", "net-http", "net-http-timeout", "assembled", "failsafe-go", "gobreaker", "backoff", "go-resiliency", "go-retryablehttp"}

	benchmarks = []string{
		"AllFour", "AllFourCancelable", "AllAdaptive", "Observed", "Breaker", "AdaptiveBreaker", "AllowDone", "RateMode",
		"Open", "AdaptiveOpen", "Parallel", "OneRetry", "StreamItem", "Get", "GetConcurrent",
	}
)

func costFigures(scratch string) error {
	file, err := runBenchmarks(scratch)
	if err != nil {
		return err
	}
	s, err := summarize(file)
	if err != nil {
		return err
	}
	table, err := costTable(s)
	if err != nil {
		return err
	}
	verdicts, err := judgeTargets(s)
	if err != nil {
		return err
	}
	fmt.Printf("%s\n\n%s", table, verdicts)
	machine := fmt.Sprintf("Measured on %s with %d cores, %s, %s/%s: %d rounds of %v for each row.",
		s.cpu, runtime.GOMAXPROCS(0), runtime.Version(), runtime.GOOS, runtime.GOARCH, *rounds, *benchtime)
	const image = "![The time of a call through four policies, and through a breaker alone, for each library](../img/cost.svg)"
	section := strings.Join([]string{image, machine, table}, "\n\n")
	return errors.Join(rewrite("performance.md", map[string]string{"cost": section}), plotCost(s))
}

// runBenchmarks runs each once a round, so that a drift in the machine's speed
// falls on every library alike, and returns the file of results.
func runBenchmarks(scratch string) (string, error) {
	binary := filepath.Join(scratch, "cost.exe")
	if _, err := output("go", "test", "-c", "-o", binary, "./cost"); err != nil {
		return "", err
	}
	var all []byte
	for round := range *rounds {
		log.Printf("round %d of %d", round+1, *rounds)
		out, err := output(binary, "-test.run=^$", "-test.bench=.", "-test.benchtime="+benchtime.String())
		if err != nil {
			return "", err
		}
		all = append(all, out...)
	}
	file := filepath.Join(scratch, "cost.txt")
	return file, os.WriteFile(file, all, 0o600)
}

func costTable(s stats) (string, error) {
	rows := []string{"| Benchmark | Library | Time | Allocations | resilience is |", "|---|---|--:|--:|---|"}
	for _, name := range benchmarks {
		our, ok := s.cells[cell{name, ours}]
		if !ok {
			return "", fmt.Errorf("no result for %s", name)
		}
		rows = append(rows, fmt.Sprintf("| **%s** | %s | %s | %.0f | |", name, ours, our.time(), our.allocs))
		for _, lib := range peers {
			peer, ok := s.cells[cell{name, lib}]
			if !ok {
				continue
			}
			rows = append(rows, fmt.Sprintf("| | %s | %s | %.0f | %s |", lib, peer.time(), peer.allocs, ratio(our, peer)))
		}
	}
	return strings.Join(rows, "\n"), nil
}

func (s stat) time() string { return duration(s.seconds) + " ± " + s.interval }

func duration(seconds float64) string {
	switch ns := seconds * 1e9; {
	case ns >= 10_000:
		return fmt.Sprintf("%.1fµs", ns/1000)
	case ns >= 100:
		return fmt.Sprintf("%.0fns", ns)
	default:
		return fmt.Sprintf("%.1fns", ns)
	}
}

// ratio rounds against ours, so that a missed target never reads as reached.
func ratio(ours, peer stat) string {
	switch {
	case peer.tied:
		return "not measurably different"
	case peer.seconds >= ours.seconds:
		return fmt.Sprintf("%.2f× faster", math.Floor(100*peer.seconds/ours.seconds)/100)
	default:
		return fmt.Sprintf("%.2f× slower", math.Ceil(100*ours.seconds/peer.seconds)/100)
	}
}

func plotCost(s stats) error {
	var panels []panel
	for _, name := range [][2]string{{"AllFour", "Timeout, breaker, bulkhead and retry"}, {"Breaker", "A breaker alone"}} {
		p := panel{title: name[1] + "\ntime for a call"}
		for _, lib := range append([]string{ours}, peers...) {
			if st, ok := s.cells[cell{name[0], lib}]; ok {
				p.bars = append(p.bars, bar{label: lib, value: st.seconds, text: duration(st.seconds), ours: lib == ours})
			}
		}
		panels = append(panels, p)
	}
	return saveBars("cost.svg", panels, false)
}
