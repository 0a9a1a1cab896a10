package main

import (
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

// A panel is one chart of horizontal bars, the first at the top.
type panel struct {
	title string
	bars  []bar
}

type bar struct {
	label, text string
	value       float64
	ours, faint bool
}

// saveBars draws the panels side by side. If they have the same labels, only the first shows them.
func saveBars(name string, panels []panel, sameLabels bool) error {
	var plots []*plot.Plot
	most := 0
	for i, panel := range panels {
		p, err := panel.plot(i == 0 || !sameLabels)
		if err != nil {
			return err
		}
		plots, most = append(plots, p), max(most, len(panel.bars))
	}
	return save(name, vg.Length(50+19*most), plots...)
}

func (c panel) plot(labelled bool) (*plot.Plot, error) {
	p := newPlot(c.title)
	var ticks plot.ConstantTicks
	var ends plotter.XYLabels
	for i, b := range c.bars {
		chart, err := plotter.NewBarChart(plotter.Values{b.value}, 13)
		if err != nil {
			return nil, err
		}
		fill := ink
		if b.ours {
			fill = accent
		}
		if b.faint {
			fill.A = 0x60
		}
		y := -float64(i)
		chart.Horizontal, chart.XMin, chart.Color, chart.LineStyle.Width = true, y, fill, 0
		p.Add(chart)
		ends.XYs, ends.Labels = append(ends.XYs, plotter.XY{X: b.value, Y: y}), append(ends.Labels, b.text)
		if labelled {
			ticks = append(ticks, plot.Tick{Value: y, Label: b.label})
		}
	}
	values, err := plotter.NewLabels(ends)
	if err != nil {
		return nil, err
	}
	for i := range values.TextStyle {
		values.TextStyle[i] = p.Y.Tick.Label
		values.TextStyle[i].XAlign = text.XLeft
	}
	values.Offset = vg.Point{X: 4, Y: 2}
	p.Add(values)
	p.HideX()
	p.Y.Tick.Marker, p.Y.Tick.Length, p.Y.Width, p.Y.Padding = ticks, 0, 0, 18
	return p, nil
}
