package report

import (
	"fmt"
	"html"
	"image/color"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

var (
	ink     = rgb(0x1c2430)
	muted   = rgb(0x5f6b7a)
	faint   = rgb(0xe6e9ee)
	crimson = rgb(0xc8323c)
	amber   = rgb(0xe69f00)
	blue    = rgb(0x0b6bb5)
	green   = rgb(0x00936c)
	// palette stays distinct under the common kinds of colour blindness.
	palette = []color.NRGBA{blue, amber, green, rgb(0xcc79a7), rgb(0x56b4e9), rgb(0xd55e00), rgb(0x5b3f9e), ink}
)

func rgb(hex uint32) color.NRGBA {
	return color.NRGBA{uint8(hex >> 16), uint8(hex >> 8), uint8(hex), 255}
}

func translucent(c color.NRGBA, alpha uint8) color.NRGBA {
	c.A = alpha
	return c
}

func lettering(size vg.Length, c color.Color) text.Style {
	return text.Style{Color: c, Font: font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}, Handler: plot.DefaultTextHandler}
}

// A figure is one plot, with all that it needs to stand alone.
type figure struct {
	// Name is that of its file.
	Name            string
	Wide            bool
	title, subtitle string
	height          vg.Length
	legend          []legendKey
	plot            *plot.Plot
	// seed and parameters are set where they differ from the page's.
	seed       string
	parameters []Parameter
}

type legendKey struct {
	label string
	// mark draws the key around a point.
	mark func(c draw.Canvas, at vg.Point)
}

const (
	margin     vg.Length = 16
	legendLine vg.Length = 16
	markWidth  vg.Length = 20
)

func (f figure) svg(p page) (string, error) {
	width := vg.Length(520)
	if f.Wide {
		width = 900
	}
	if f.seed != "" {
		p.Seed, p.Parameters = f.seed, f.parameters
	}
	keys, legendHeight := f.placeLegend(width)
	height := f.height + legendHeight
	canvas := vgsvg.New(width, height)
	c := draw.New(canvas)
	c.SetColor(color.White)
	c.Fill(c.Path())
	c.FillText(lettering(15, ink), vg.Point{X: margin, Y: height - 28}, printable(f.title))
	c.FillText(lettering(10.5, muted), vg.Point{X: margin, Y: height - 44}, printable(f.subtitle))
	for i, key := range f.legend {
		at := vg.Point{X: keys[i].X, Y: height - 60 - keys[i].Y}
		key.mark(c, at.Add(vg.Point{X: markWidth / 2}))
		c.FillText(lettering(10.5, ink), at.Add(vg.Point{X: markWidth + 4, Y: -5}), printable(key.label))
	}
	f.plot.Draw(draw.Crop(c, margin, -margin-8, 26, -62-legendHeight))
	c.FillText(lettering(8, muted), vg.Point{X: margin, Y: 8}, printable(p.provenance()))

	var written strings.Builder
	if _, err := canvas.WriteTo(&written); err != nil {
		return "", fmt.Errorf("plot %s: %w", f.Name, err)
	}
	// The library has no way to describe a picture, and names a font that few readers have. Arial has the same widths.
	_, svg, _ := strings.Cut(written.String(), "<svg ")
	attributes, body, _ := strings.Cut(svg, ">")
	body = strings.ReplaceAll(body, "font-family:Liberation Sans;", "font-family:Liberation Sans,Arial,Helvetica,sans-serif;")
	return fmt.Sprintf("<svg role=\"img\" %s>\n<title>%s</title>\n<desc>%s</desc>%s", attributes,
		html.EscapeString(printable(f.title)), html.EscapeString(printable(p.provenance()+"; "+joinParameters(p.Parameters))), body), nil
}

// placeLegend flows the keys into lines, and returns each one's distance from the left edge and the first line.
func (f figure) placeLegend(width vg.Length) (places []vg.Point, height vg.Length) {
	at := vg.Point{X: margin}
	for _, key := range f.legend {
		// A reader without Arial or its like gets a wider font.
		needs := markWidth + 4 + 1.15*lettering(10.5, ink).Width(printable(key.label))
		if at.X > margin && at.X+needs > width-margin {
			at = vg.Point{X: margin, Y: at.Y + legendLine}
		}
		places = append(places, at)
		at.X += needs + 10
	}
	return places, at.Y + legendLine
}

func newPlot(xLabel string) *plot.Plot {
	p := plot.New()
	p.BackgroundColor = nil
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		label, tick := lettering(10.5, muted), lettering(10, muted)
		axis.Label.TextStyle.Font, axis.Label.TextStyle.Color = label.Font, label.Color
		axis.Tick.Label.Font, axis.Tick.Label.Color = tick.Font, tick.Color
		axis.Color, axis.Tick.Color = color.Transparent, color.Transparent
		axis.Tick.Length, axis.Padding = 3, 2
	}
	p.X.Label.Text, p.X.Label.Padding = xLabel, 6
	return p
}

// A painter is a plot.Plotter that draws in the plot's own units.
type painter func(c draw.Canvas, at func(x, y float64) vg.Point)

func (paint painter) Plot(c draw.Canvas, p *plot.Plot) {
	toX, toY := p.Transforms(&c)
	paint(c, func(x, y float64) vg.Point { return vg.Point{X: toX(x), Y: toY(y)} })
}

func fillBox(c draw.Canvas, fill color.Color, from, to vg.Point) {
	c.FillPolygon(fill, []vg.Point{from, {X: to.X, Y: from.Y}, to, {X: from.X, Y: to.Y}})
}
