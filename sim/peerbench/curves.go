package main

import (
	"errors"
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	curveWorkload           = "load"
	curveHeight   vg.Length = 320
)

var curveColours = map[string]color.Color{"Tocsin": ourColour, "NATS, fsync": color.RGBA{0x1e, 0x40, 0xaf, 0xff}, "NATS, no fsync": theirColour}

// curve has, for each offered rate, the medians over a trial's rounds.
func (o outcomes) curve(name string) (curve []step) {
	for i, offered := range workloads[curveWorkload].rates {
		middle := func(of func(step) float64) float64 {
			return median(o.values(figure{workload: curveWorkload, of: func(r result) float64 { return of(r.Steps[i]) }}, name))
		}
		curve = append(curve, step{offered, middle(func(s step) float64 { return s.Delivered }), quantiles{
			P50: middle(func(s step) float64 { return s.Delay.P50 }), P99: middle(func(s step) float64 { return s.Delay.P99 }),
		}})
	}
	return curve
}

func (o outcomes) printCurves(w io.Writer) {
	for _, name := range o.names(curveWorkload) {
		fmt.Fprintf(w, "| %s: offered a second | Median delay, ms | 99th percentile |\n|---|---|---|\n", name)
		for _, s := range o.curve(name) {
			if s.sustained() {
				fmt.Fprintf(w, "| %s | %s | %s |\n", rounded(s.Offered), rounded(s.Delay.P50), rounded(s.Delay.P99))
			} else {
				fmt.Fprintf(w, "| %s | not sustained | |\n", rounded(s.Offered))
			}
		}
		fmt.Fprintln(w)
	}
}

// plotCurves draws delay against offered load. A line ends at the first rate that its system did not sustain.
func (o outcomes) plotCurves(path string) error {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = "Delay against offered load", "Messages offered a second", "Publish to delivery, ms"
	for _, style := range []*text.Style{&p.Title.TextStyle, &p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label, &p.Legend.TextStyle} {
		style.Font.Variant = "Sans"
	}
	p.Legend.Top, p.Legend.Left, p.Legend.TextStyle.Font.Size = true, true, 9
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{0xe5}, color.Gray{0xe5}
	p.Add(grid)
	for _, name := range o.names(curveWorkload) {
		if err := addCurve(p, name, o.curve(name)); err != nil {
			return err
		}
	}
	if p.Y.Min <= 0 || p.Y.Min > p.Y.Max {
		return errors.New("-curves: no trial of the workload load sustained its first rate")
	}
	rates := workloads[curveWorkload].rates
	p.X.Min, p.X.Max = rates[0], 1.2*slices.Max(rates)
	// The room above is for the legend, as that to the right is for the last label.
	p.Y.Min, p.Y.Max = math.Pow(10, math.Floor(math.Log10(p.Y.Min))), 4*p.Y.Max
	var delays []float64
	for delay := p.Y.Min; delay <= p.Y.Max; delay *= 10 {
		delays = append(delays, delay, 2*delay, 5*delay)
	}
	p.X.Scale, p.Y.Scale, p.X.Tick.Marker, p.Y.Tick.Marker = plot.LogScale{}, plot.LogScale{}, ticksAt(rates), ticksAt(delays)
	canvas := vgsvg.New(plotWidth, curveHeight)
	p.Draw(draw.New(canvas))
	return save(canvas, path)
}

func addCurve(p *plot.Plot, name string, curve []step) error {
	var middle, tail plotter.XYs
	for _, s := range curve {
		if !s.sustained() {
			break
		}
		middle, tail = append(middle, plotter.XY{X: s.Offered, Y: s.Delay.P50}), append(tail, plotter.XY{X: s.Offered, Y: s.Delay.P99})
	}
	if len(middle) == 0 {
		return nil
	}
	for _, series := range []struct {
		label  string
		points plotter.XYs
		dashes []vg.Length
	}{{"median", middle, nil}, {"99th percentile", tail, []vg.Length{4, 3}}} {
		line, dots, err := plotter.NewLinePoints(series.points)
		if err != nil {
			return err
		}
		line.Color, line.Width, line.Dashes = curveColours[name], 1.5, series.dashes
		dots.Color, dots.Shape = line.Color, draw.CircleGlyph{}
		p.Add(line, dots)
		p.Legend.Add(name+", "+series.label, line)
	}
	return nil
}

func ticksAt(values []float64) plot.TickerFunc {
	return func(_, most float64) (ticks []plot.Tick) {
		for _, value := range values {
			if value <= most {
				ticks = append(ticks, plot.Tick{Value: value, Label: rounded(value)})
			}
		}
		return ticks
	}
}
