package main

import (
	"bytes"
	"image/color"
	"os"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	plotWidth   vg.Length = 520
	rowHeight   vg.Length = 18
	titleHeight vg.Length = 34
	// namesWidth lines the bars of all panels up.
	namesWidth vg.Length = 150
)

var ourColour, theirColour = color.RGBA{0xc2, 0x41, 0x0c, 0xff}, color.RGBA{0x94, 0xa3, 0xb8, 0xff}

// plot draws one panel of bars for each figure, one above the other.
func (o outcomes) plot(path string) error {
	figures := slices.DeleteFunc([]figure{rateFigure, alertsFigure, latencyFigure, gapFigure}, func(f figure) bool { return len(o.names(f.workload)) == 0 })
	heightOf := func(f figure) vg.Length { return titleHeight + rowHeight*vg.Length(len(o.names(f.workload))) }
	var top vg.Length
	for _, f := range figures {
		top += heightOf(f)
	}
	canvas := vgsvg.New(plotWidth, top)
	for _, f := range figures {
		panel, err := o.panel(f)
		if err != nil {
			return err
		}
		area := vg.Rectangle{Min: vg.Point{Y: top - heightOf(f)}, Max: vg.Point{X: plotWidth, Y: top}}
		panel.Draw(draw.Canvas{Canvas: canvas, Rectangle: area})
		top -= heightOf(f)
	}
	return save(canvas, path)
}

func save(canvas *vgsvg.Canvas, path string) error {
	var svg bytes.Buffer
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o600)
}

func (o outcomes) panel(f figure) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font.Variant = f.title, "Sans"
	p.HideAxes()
	names := o.names(f.workload)
	var values, rows plotter.XYLabels
	for i, name := range names {
		value, row := median(o.values(f, name)), float64(-i)
		bar, err := plotter.NewBarChart(plotter.Values{value}, rowHeight*0.7)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, row, 0, theirColour
		if strings.HasPrefix(name, "Tocsin") {
			bar.Color = ourColour
		}
		p.Add(bar)
		values.XYs, values.Labels = append(values.XYs, plotter.XY{X: value, Y: row}), append(values.Labels, rounded(value))
		rows.XYs, rows.Labels = append(rows.XYs, plotter.XY{Y: row}), append(rows.Labels, name)
	}
	for offset, texts := range map[vg.Length]plotter.XYLabels{4: values, 8 - namesWidth: rows} {
		labels, err := plotter.NewLabels(texts)
		if err != nil {
			return nil, err
		}
		labels.Offset.X = offset
		for i := range labels.TextStyle {
			labels.TextStyle[i].YAlign, labels.TextStyle[i].Font.Variant = text.YCenter, "Sans"
		}
		p.Add(labels)
	}
	p.X.Max *= 1.15
	p.X.Padding = 0
	p.Y.Min, p.Y.Max = 0.2-float64(len(names)), 0.6
	return p, nil
}
