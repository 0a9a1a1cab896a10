package outage

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// An OverloadReport is how the limiters fared in every overload.
type OverloadReport struct {
	Table  string // in Markdown
	Random string // the same, of the random dependencies
	Curves []Curve
}

// A Curve is one limiter's way through an overload, at each half second.
type Curve struct {
	Limiter string
	Points  []Point
}

// A Point is about the calls that ended in some time.
type Point struct {
	At      time.Duration // its middle
	Goodput float64       // served calls a second
	P99     time.Duration // of those, or 0 if there are none
}

func reportOverloads(t *testing.T) (r OverloadReport) {
	limiters := []limiter{adaptiveBulkhead, defaultFailsafeLimiter, tunedFailsafeLimiter, noLimiter}
	lines := []string{"| Scenario |", "|---|"}
	for _, l := range limiters {
		lines[0], lines[1] = lines[0]+" "+l.name+" |", lines[1]+"---|"
	}
	for _, o := range overloads {
		first := len(lines)
		for _, p := range o.periods {
			lines = append(lines, "| "+p.title+" |")
		}
		for _, l := range limiters {
			for i, samples := range o.play(t, 1, l) {
				var cell []string
				for _, f := range o.periods[i].figures {
					cell = append(cell, f.cell(samples[0]))
				}
				lines[first+i] += fmt.Sprintf(" %s |", strings.Join(cell, ", "))
			}
		}
	}
	r.Table, r.Random = strings.Join(lines, "\n"), duelTable(duels(t, randomCases))
	for _, l := range limiters {
		r.Curves = append(r.Curves, curve(t, l))
	}
	return r
}

func curve(t *testing.T, l limiter) Curve {
	const step = 500 * ms
	c, served := Curve{Limiter: l.name}, plotted.run(t, l).Served()
	for at := time.Duration(0); at < plotted.Length; at += step {
		calls := served.Ended(at, at+step)
		c.Points = append(c.Points, Point{at + step/2, float64(len(calls)) / step.Seconds(), calls.P99()})
	}
	return c
}
