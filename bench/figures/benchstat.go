package main

import (
	"encoding/csv"
	"fmt"
	"strconv"
	"strings"
)

const benchstat = "golang.org/x/perf/cmd/benchstat@v0.0.0-20260908200009-22c9c6c9d4da"

const ours = "resilience"

// A cell is one library in one benchmark.
type cell struct{ benchmark, lib string }

// A stat is what benchstat says of a cell.
type stat struct {
	seconds, allocs float64 // medians
	interval        string  // of seconds, at 95% confidence
	tied            bool    // seconds is not significantly different from ours
}

type stats struct {
	cpu   string
	cells map[cell]stat
}

func summarize(file string) (stats, error) {
	// The first column is the one that the others are tested against.
	out, err := output("go", "run", benchstat, "-format=csv", "-row=.name",
		"-col=/lib@("+ours+" "+strings.Join(peers, " ")+")", file)
	if err != nil {
		return stats{}, err
	}
	return parseStats(out)
}

// parseStats reads benchstat's CSV: for each unit, a row of libraries, a row of
// headings, and a row for each benchmark.
func parseStats(text string) (stats, error) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.FieldsPerRecord, reader.LazyQuotes = -1, true
	rows, err := reader.ReadAll()
	if err != nil {
		return stats{}, err
	}
	s := stats{cells: map[cell]stat{}}
	var libs, headings []string
	for _, row := range rows {
		if cpu, ok := strings.CutPrefix(row[0], "cpu: "); ok {
			s.cpu = cpu
		} else if row[0] == "" {
			libs, headings = headings, row
		} else if row[0] != "geomean" {
			if err := s.addRow(libs, headings, row); err != nil {
				return stats{}, fmt.Errorf("benchstat's row %q: %w", row, err)
			}
		}
	}
	return s, nil
}

func (s stats) addRow(libs, headings, row []string) (err error) {
	for i := 1; i+1 < len(row) && i < len(libs); i++ {
		if libs[i] == "" || row[i] == "" {
			continue
		}
		key := cell{row[0], libs[i]}
		st := s.cells[key]
		switch headings[i] {
		case "sec/op":
			st.seconds, err = strconv.ParseFloat(row[i], 64)
			st.interval, st.tied = row[i+1], i+2 < len(row) && row[i+2] == "~"
		case "allocs/op":
			st.allocs, err = strconv.ParseFloat(row[i], 64)
		}
		if err != nil {
			return err
		}
		s.cells[key] = st
	}
	return nil
}
