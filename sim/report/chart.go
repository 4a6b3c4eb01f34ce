package report

import (
	"image/color"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// A chart is lines, each within its band of confidence.
type chart struct {
	name, title, subtitle, xLabel string
	x, y                          axis
	lines                         []line
	// steps holds each value until the next, as a survival curve does. Otherwise points are marked and joined.
	steps bool
}

type line struct {
	label   string
	color   color.NRGBA
	dashed  bool
	samples []sample
}

type sample struct{ x, y, low, high float64 }

type axis struct {
	measure  measure
	isTime   bool
	log      bool
	min, max float64
}

func (ch chart) figure() figure {
	p := newPlot(ch.xLabel)
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = faint, faint
	grid.Horizontal.Width, grid.Vertical.Width = 0.7, 0.7
	p.Add(grid)
	ch.x.apply(&p.X)
	ch.y.apply(&p.Y)
	f := figure{Name: ch.name, title: ch.title, subtitle: ch.subtitle, height: 320, plot: p}
	for _, l := range ch.lines {
		p.Add(ch.painter(l))
		f.legend = append(f.legend, legendKey{l.label, func(c draw.Canvas, at vg.Point) {
			c.StrokeLine2(l.style(), at.X-markWidth/2, at.Y, at.X+markWidth/2, at.Y)
		}})
	}
	return f
}

func (l line) style() draw.LineStyle {
	style := draw.LineStyle{Color: l.color, Width: 1.8}
	if l.dashed {
		style.Dashes = []vg.Length{5, 3}
	}
	return style
}

func (ch chart) painter(l line) painter {
	return func(c draw.Canvas, at func(x, y float64) vg.Point) {
		trace := func(of func(sample) float64) []vg.Point {
			var points []vg.Point
			for i, s := range l.samples {
				point := at(ch.x.clamp(s.x), ch.y.clamp(of(s)))
				if ch.steps && i > 0 {
					points = append(points, vg.Point{X: point.X, Y: points[len(points)-1].Y})
				}
				points = append(points, point)
			}
			return slices.Compact(points)
		}
		lower := trace(func(s sample) float64 { return s.low })
		slices.Reverse(lower)
		c.FillPolygon(translucent(l.color, 36), append(trace(func(s sample) float64 { return s.high }), lower...))
		points := trace(func(s sample) float64 { return s.y })
		c.StrokeLines(l.style(), points)
		if !ch.steps {
			for _, point := range points {
				c.DrawGlyphNoClip(draw.GlyphStyle{Color: l.color, Radius: 2.6, Shape: draw.CircleGlyph{}}, point)
			}
		}
	}
}

func (a axis) clamp(x float64) float64 { return min(max(x, a.min), a.max) }

// fitting starts at zero, or is logarithmic if the values are positive and far apart.
func (a axis) fitting(values []float64) axis {
	least, most := slices.Min(values), slices.Max(values)
	switch {
	case least > 0 && most > 20*least:
		a.log, a.min, a.max = true, least/1.15, most*1.15
	case most > 0:
		a.max = most * 1.05
	default:
		a.max = 1
	}
	return a
}

func (a axis) apply(to *plot.Axis) {
	to.Min, to.Max = a.min, a.max
	if a.log {
		to.Scale = plot.LogScale{}
	}
	var ticks plot.ConstantTicks
	values := a.ticks()
	for _, value := range values {
		tick := plot.Tick{Value: value, Label: a.measure.format(value)}
		if value == 0 {
			tick.Label = "0"
		} else if !a.log && values[1] >= 1 {
			// The unit of the step gives 70 min after 60 min, rather than 1.17 h.
			tick.Label = a.measure(values[1]).format(value)
		}
		ticks = append(ticks, tick)
	}
	to.Tick.Marker = ticks
}

const mostTicks = 8

var roundTimes = []float64{
	0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30,
	minute, 2 * minute, 5 * minute, 10 * minute, 15 * minute, 30 * minute, hour, 2 * hour, 3 * hour, 6 * hour, 12 * hour,
	day, 2 * day, 5 * day, 10 * day, 30 * day, 60 * day, 100 * day, 200 * day, 500 * day,
}

// ticks fall on round times or numbers, which the library's own do not for minutes, hours and days.
func (a axis) ticks() []float64 {
	round := roundTimes
	if !a.isTime {
		round = nil
		for power := -15; power < 9; power++ {
			round = append(round, math.Pow10(power), 2*math.Pow10(power), 5*math.Pow10(power))
		}
	}
	var ticks []float64
	if a.log {
		apart := math.Pow(a.max/a.min, 1.0/mostTicks)
		for _, value := range round {
			if value >= a.min && value <= a.max && (len(ticks) == 0 || value >= ticks[len(ticks)-1]*apart) {
				ticks = append(ticks, value)
			}
		}
		return ticks
	}
	step := a.max
	if i := slices.IndexFunc(round, func(step float64) bool { return a.max/step < mostTicks }); i >= 0 {
		step = round[i]
	}
	for i := 0.0; i*step <= a.max*(1+1e-9); i++ {
		ticks = append(ticks, min(i*step, a.max))
	}
	return ticks
}
