package main

import (
	"bytes"
	"image/color"
	"os"
	"path/filepath"
	"regexp"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const width = 620

// There is no background, and these are mid-tones, so that a plot reads on a
// light page and on a dark one.
var (
	ink     = color.NRGBA{0x76, 0x7e, 0x88, 0xff}
	accent  = color.NRGBA{0x2f, 0x81, 0xf7, 0xff}
	palette = []color.Color{accent, color.NRGBA{0xd9, 0x73, 0x0d, 0xff}, color.NRGBA{0x1a, 0x9e, 0x77, 0xff}, ink}
)

func newPlot(title string) *plot.Plot {
	p := plot.New()
	p.BackgroundColor = nil
	p.Title.Text, p.Title.Padding = title, 8
	styles := []*text.Style{&p.Title.TextStyle, &p.Legend.TextStyle}
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Color, axis.Tick.Color = ink, ink
		styles = append(styles, &axis.Label.TextStyle, &axis.Tick.Label)
	}
	for _, s := range styles {
		s.Color, s.Font = ink, font.Font{Typeface: "Liberation", Variant: "Sans", Size: 11}
	}
	return p
}

var (
	fontFamily = regexp.MustCompile(`font-family:[^;]*`)
)

// save writes the plots side by side.
func save(name string, height vg.Length, plots ...*plot.Plot) error {
	canvas := vgsvg.New(width, height)
	// The padding leaves room for a reader's wider font.
	tiles := draw.Tiles{Rows: 1, Cols: len(plots), PadX: 16, PadTop: 4, PadBottom: 4, PadLeft: 4, PadRight: 14}
	for i, area := range plot.Align([][]*plot.Plot{plots}, tiles, draw.New(canvas))[0] {
		plots[i].Draw(area)
	}
	var svg bytes.Buffer
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	// Few readers have Liberation Sans; Arial and Helvetica have its widths.
	data := fontFamily.ReplaceAll(svg.Bytes(), []byte("font-family:Arial,Helvetica,Liberation Sans,sans-serif"))

	dir := filepath.Join(*docs, "img")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), data, 0o644)
}
