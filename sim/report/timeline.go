package report

import (
	"fmt"
	"image/color"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

const laneHeight vg.Length = 30

var (
	instanceFills = []color.NRGBA{rgb(0xd5e5f3), rgb(0xb4d0e9)}
	breachFill    = translucent(crimson, 34)
	deliveryFill  = rgb(0xcfe9df)
)

// A timeline has a lane for each slot, slot 1 at the top, and below them lane 0 for delivery.
type timeline struct {
	Run
	slots int
}

func (r Run) timeline(name string) figure {
	t := timeline{Run: r, slots: 1}
	for _, instance := range r.Instances {
		t.slots = max(t.slots, instance.Slot)
	}
	for _, compromise := range r.Compromises {
		t.slots = max(t.slots, compromise.Slot)
	}
	p := newPlot("")
	axis{measure: seconds, isTime: true, max: max(r.Duration, time.Millisecond).Seconds()}.apply(&p.X)
	lanes := plot.ConstantTicks{{Value: 0, Label: "delivery"}}
	for slot := 1; slot <= t.slots; slot++ {
		lanes = append(lanes, plot.Tick{Value: t.lane(slot), Label: fmt.Sprint("slot ", slot)})
	}
	p.Y.Min, p.Y.Max, p.Y.Tick.Marker = -0.5, float64(t.slots)+0.5, lanes
	p.Y.Padding = 6
	p.Add(painter(t.paint))

	swatch := func(fill color.Color) func(draw.Canvas, vg.Point) {
		return func(c draw.Canvas, at vg.Point) {
			fillBox(c, fill, at.Sub(vg.Point{X: 8, Y: 5}), at.Add(vg.Point{X: 8, Y: 5}))
		}
	}
	return figure{
		Name: name, Wide: true, title: "Timeline of " + r.Scenario, plot: p, height: 108 + laneHeight*vg.Length(t.slots+1),
		subtitle: fmt.Sprintf("%d acknowledged, %d delivered, %s", r.Acknowledged, r.Delivered, plural(len(r.Violations), "violation")),
		seed:     fmt.Sprint(r.Seed), parameters: r.Parameters,
		legend: []legendKey{
			{"instance", swatch(instanceFills[1])}, {"compromised", swatch(crimson)}, {"detected", markDetected},
			{"evicted", markEvicted}, {"server deleted", markDeleted}, {"more than f compromised", swatch(breachFill)},
			{"delivery gap", swatch(amber)}, {"other event", markEvent},
		},
	}
}

func (t timeline) lane(slot int) float64 { return float64(t.slots + 1 - slot) }

func (t timeline) paint(c draw.Canvas, at func(x, y float64) vg.Point) {
	place := func(when time.Duration, lane float64) vg.Point {
		return at(min(max(when, 0), t.Duration).Seconds(), lane)
	}
	// A bar is never too thin to see.
	bar := func(fill color.Color, span Span, bottom, top float64) (from, to vg.Point) {
		from, to = place(span.From, bottom), place(span.To, top)
		to.X = max(to.X-1, from.X+1.5)
		fillBox(c, fill, from, to)
		return from, to
	}
	label := func(text string, shade color.Color, from, to vg.Point) {
		style := lettering(8.5, shade)
		style.YAlign = draw.YCenter
		if text = printable(text); 1.15*style.Width(text)+14 < to.X-from.X {
			c.FillText(style, vg.Point{X: from.X + 6, Y: (from.Y+to.Y)/2 + 1}, text)
		}
	}

	for _, span := range t.breaches() {
		bar(breachFill, span, -0.5, float64(t.slots)+0.5)
	}
	seen := map[int]int{}
	for _, instance := range t.Instances {
		lane := t.lane(instance.Slot)
		from, to := bar(instanceFills[seen[instance.Slot]%2], Span{instance.From, instance.To}, lane-0.36, lane+0.36)
		seen[instance.Slot]++
		for _, compromise := range t.Compromises {
			if compromise.Slot == instance.Slot && compromise.Began >= instance.From {
				to.X = min(to.X, place(compromise.Began, lane).X)
			}
		}
		label(instance.Name, ink, from, to)
	}
	for _, compromise := range t.Compromises {
		lane := t.lane(compromise.Slot)
		from, to := bar(crimson, t.stay(compromise), lane-0.36, lane+0.36)
		if compromise.Detected != nil {
			to.X = place(*compromise.Detected, lane).X
		}
		label(compromise.Behaviour, color.White, from, to)
	}
	bar(deliveryFill, Span{0, t.Duration}, -0.2, 0.2)
	for _, gap := range t.Gaps {
		from, to := bar(amber, gap, -0.3, 0.3)
		label(duration(gap.To-gap.From), ink, from, to)
	}
	for _, event := range t.Events {
		lane := 0.0
		if event.Slot >= 1 && event.Slot <= t.slots {
			lane = t.lane(event.Slot)
		}
		markEvent(c, place(event.At, lane+0.42))
	}
	for _, compromise := range t.Compromises {
		mark := func(when *time.Duration, with func(draw.Canvas, vg.Point)) {
			if when != nil {
				with(c, place(*when, t.lane(compromise.Slot)))
			}
		}
		mark(compromise.Evicted, markEvicted)
		mark(compromise.Deleted, markDeleted)
		mark(compromise.Detected, markDetected)
	}
}

func markDetected(c draw.Canvas, at vg.Point) {
	c.DrawGlyphNoClip(draw.GlyphStyle{Color: ink, Radius: 4.4, Shape: draw.CircleGlyph{}}, at)
	c.DrawGlyphNoClip(draw.GlyphStyle{Color: color.White, Radius: 3.2, Shape: draw.CircleGlyph{}}, at)
}

func markEvicted(c draw.Canvas, at vg.Point) {
	c.StrokeLine2(draw.LineStyle{Color: ink, Width: 2.2}, at.X, at.Y-8, at.X, at.Y+8)
}

func markDeleted(c draw.Canvas, at vg.Point) {
	style := draw.LineStyle{Color: ink, Width: 1.3}
	c.StrokeLine2(style, at.X-3, at.Y-3, at.X+3, at.Y+3)
	c.StrokeLine2(style, at.X-3, at.Y+3, at.X+3, at.Y-3)
}

func markEvent(c draw.Canvas, at vg.Point) {
	c.FillPolygon(muted, []vg.Point{{X: at.X - 3, Y: at.Y + 2.5}, {X: at.X + 3, Y: at.Y + 2.5}, {X: at.X, Y: at.Y - 2.5}})
}
