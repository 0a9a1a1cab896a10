package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"

	"github.com/resilience/resilience/bench/outage"
)

func overloadFigures(scratch string) error {
	log.Print("simulating overloads")
	file := filepath.Join(scratch, "overloads")
	if _, err := output("go", "test", "./outage", "-count=1", "-timeout=30m", "-run=^TestReportOverloads$", "-overloads="+file); err != nil {
		return err
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var report outage.OverloadReport
	if err := json.Unmarshal(data, &report); err != nil {
		return err
	}
	return errors.Join(rewrite("overload.md", map[string]string{"overloads": report.Table, "random": report.Random}), plotOverload(report.Curves))
}

func plotOverload(curves []outage.Curve) error {
	goodput, latency := newPlot("Calls served a second"), newPlot("p99 of served calls, in ms")
	// Drawn in reverse, so that the first is on top.
	lines := make([]*plotter.Line, len(curves))
	for n := len(curves) - 1; n >= 0; n-- {
		var served, took plotter.XYs
		for _, p := range curves[n].Points {
			served = append(served, plotter.XY{X: p.At.Seconds(), Y: p.Goodput})
			if p.P99 > 0 {
				took = append(took, plotter.XY{X: p.At.Seconds(), Y: float64(p.P99.Milliseconds())})
			}
		}
		for p, points := range map[*plot.Plot]plotter.XYs{goodput: served, latency: took} {
			line, err := plotter.NewLine(points)
			if err != nil {
				return err
			}
			line.Color, line.Width = palette[n%len(palette)], vg.Points(1.5)
			p.Add(line)
			lines[n] = line
		}
	}
	for n, c := range curves {
		goodput.Legend.Add(c.Limiter, lines[n])
	}
	goodput.Legend.Top, goodput.Legend.Left, goodput.Legend.XOffs, goodput.Legend.Padding = true, true, 10, 3
	goodput.Y.Max, latency.Y.Max = 800, 1000 // the former leaves room for the legend
	for _, p := range []*plot.Plot{goodput, latency} {
		p.X.Label.Text, p.X.Min, p.Y.Min = "seconds", 0, 0
	}
	return save("overload.svg", 260, goodput, latency)
}
