package report

import (
	"fmt"
	"image/color"
	"slices"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/tocsin/tocsin/internal/display"
)

const (
	laneHeight vg.Length = 30
	// halfBar is half the height of a server's bar, as a share of its lane.
	halfBar = 0.36
)

var (
	breachFill  = translucent(crimson, 34)
	outageFills = map[Condition]color.NRGBA{Down: ink, CutOff: muted, Slowed: violet}
)

// A timeline has a lane for each slot, slot 1 at the top. Below them, lane 1 is the refresher's and lane 0 is for delivery.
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
	return figure{
		Name: name, Wide: true, title: "Timeline of " + r.Scenario, plot: t.plot, height: 20 + laneHeight*vg.Length(t.slots+2),
		subtitle: fmt.Sprintf("%d acknowledged, %d delivered to the first subscriber, %s", r.Acknowledged, r.Delivered, display.Count(len(r.Violations), "violation")),
		seed:     fmt.Sprint(r.Seed), parameters: r.Parameters, legend: t.legend(),
	}
}

// lane takes slot 0 for the refresher.
func (t timeline) lane(slot int) float64 {
	if slot == 0 {
		return 1
	}
	return float64(t.slots + 2 - slot)
}

func (t timeline) plot(within layout) *plot.Plot {
	p := newPlot("")
	axis{measure: seconds, isTime: true, max: max(t.Duration, time.Millisecond).Seconds()}.apply(&p.X, within.mostTicks)
	lanes := plot.ConstantTicks{{Value: 0, Label: "delivery"}, {Value: t.lane(0), Label: "refresher"}}
	for slot := 1; slot <= t.slots; slot++ {
		lanes = append(lanes, plot.Tick{Value: t.lane(slot), Label: fmt.Sprint("slot ", slot)})
	}
	p.Y.Min, p.Y.Max, p.Y.Tick.Marker = -0.5, t.lane(1)+0.5, lanes
	p.Y.Padding = 6
	p.Add(painter(func(c draw.Canvas, at func(x, y float64) vg.Point) { timelineCanvas{t, c, at}.paint() }))
	return p
}

// legend explains only what the run has.
func (t timeline) legend() []legendKey {
	keys := []legendKey{{"running", swatch(instanceFills[1])}}
	add := func(shown bool, label string, mark marker) {
		if shown {
			keys = append(keys, legendKey{label, mark})
		}
	}
	for _, condition := range []Condition{Down, CutOff, Slowed} {
		add(slices.ContainsFunc(t.memberOutages(), func(o Outage) bool { return o.Condition == condition }), string(condition), swatch(outageFills[condition]))
	}
	add(len(t.Compromises) > 0, "compromised", swatch(crimson))
	add(slices.ContainsFunc(t.Compromises, func(c Compromise) bool { return c.Detected != nil }), "detected", ring(ink))
	add(slices.ContainsFunc(t.Compromises, func(c Compromise) bool { return c.Evicted != nil }), "evicted", markEvicted)
	add(slices.ContainsFunc(t.Compromises, func(c Compromise) bool { return c.Deleted != nil }), "server deleted", markDeleted)
	add(len(t.breaches()) > 0, fmt.Sprintf("breach: more than %s compromised", display.Count(t.Faults, "broker")), swatch(breachFill))
	add(len(t.Gaps) > 0, "the first subscriber is kept waiting", swatch(amber))
	add(len(t.Events) > 0, "event", markEvent)
	return keys
}

// memberOutages cuts each broker's outages down to the time for which it was a member.
func (r Run) memberOutages() (outages []Outage) {
	for _, o := range r.Outages {
		if o.Slot == 0 {
			outages = append(outages, o)
		}
		for _, member := range r.Instances {
			if from, to := max(o.From, member.From), min(o.To, member.To); member.Name == o.Instance && from <= to {
				outages = append(outages, Outage{o.Slot, o.Instance, o.Condition, Span{from, to}})
			}
		}
	}
	return outages
}

// A timelineCanvas is a timeline while it is being drawn.
type timelineCanvas struct {
	timeline
	canvas draw.Canvas
	at     func(x, y float64) vg.Point
}

func (t timelineCanvas) place(when time.Duration, lane float64) vg.Point {
	return t.at(min(max(when, 0), t.Duration).Seconds(), lane)
}

// bar is never too thin to see.
func (t timelineCanvas) bar(fill color.Color, span Span, bottom, top float64) {
	from, to := t.place(span.From, bottom), t.place(span.To, top)
	to.X = max(to.X-1, from.X+1.5)
	fillBox(t.canvas, fill, from, to)
}

// label writes a text within a span, if it fits.
func (t timelineCanvas) label(text string, shade color.Color, span Span, lane float64) {
	style := lettering(textSize, shade)
	style.YAlign = draw.YCenter
	from, to := t.place(span.From, lane), t.place(span.To, lane)
	if text = printable(text); room(style, text)+10 < to.X-from.X {
		t.canvas.FillText(style, from.Add(vg.Point{X: 6, Y: 1}), text)
	}
}

func (t timelineCanvas) paint() {
	for _, span := range t.breaches() {
		t.bar(breachFill, span, -0.5, t.lane(1)+0.5)
	}
	outages := t.memberOutages()
	t.paintServers(outages)
	for _, compromise := range t.Compromises {
		lane, stay := t.lane(compromise.Slot), t.stay(compromise)
		t.bar(crimson, stay, lane-halfBar, lane+halfBar)
		if compromise.Detected != nil {
			stay.To = *compromise.Detected
		}
		t.label(compromise.Behaviour, paper, stay, lane)
	}
	for _, outage := range outages {
		t.paintOutage(outage)
	}
	t.bar(deliveryFill, Span{0, t.Duration}, -0.2, 0.2)
	for _, gap := range t.Gaps {
		t.bar(amber, gap, -0.3, 0.3)
		t.label(duration(gap.To-gap.From), onAmber, gap, 0)
	}
	t.paintMarks()
}

func (t timelineCanvas) paintServers(outages []Outage) {
	t.bar(instanceFills[0], Span{0, t.Duration}, t.lane(0)-halfBar, t.lane(0)+halfBar)
	seen := map[int]int{}
	for _, instance := range t.Instances {
		lane, well := t.lane(instance.Slot), Span{instance.From, instance.To}
		t.bar(instanceFills[seen[instance.Slot]%2], well, lane-halfBar, lane+halfBar)
		seen[instance.Slot]++
		for _, compromise := range t.Compromises {
			if compromise.Slot == instance.Slot && compromise.Began >= instance.From {
				well.To = min(well.To, compromise.Began)
			}
		}
		for _, outage := range outages {
			if outage.Instance == instance.Name {
				well.To = min(well.To, outage.From)
			}
		}
		t.label(instance.Name, ink, well, lane)
	}
}

// paintOutage takes only the foot of a bar that has an intruder to show too.
func (t timelineCanvas) paintOutage(o Outage) {
	lane, fill := t.lane(o.Slot), outageFills[o.Condition]
	if slices.ContainsFunc(t.Compromises, func(c Compromise) bool { return c.Slot == o.Slot && c.Began < o.To && t.stay(c).To > o.From }) {
		t.bar(fill, o.Span, lane-halfBar-0.1, lane-0.2)
		return
	}
	t.bar(fill, o.Span, lane-halfBar, lane+halfBar)
	t.label(string(o.Condition), paper, o.Span, lane)
}

func (t timelineCanvas) paintMarks() {
	for _, event := range t.Events {
		lane := 0.0
		if event.Slot >= 1 && event.Slot <= t.slots {
			lane = t.lane(event.Slot)
		}
		markEvent(t.canvas, t.place(event.At, lane+0.44))
	}
	for _, compromise := range t.Compromises {
		mark := func(when *time.Duration, with marker) {
			if when != nil {
				with(t.canvas, t.place(*when, t.lane(compromise.Slot)))
			}
		}
		mark(compromise.Evicted, markEvicted)
		mark(compromise.Deleted, markDeleted)
		mark(compromise.Detected, ring(ink))
	}
}

func swatch(fill color.Color) marker {
	return func(c draw.Canvas, at vg.Point) {
		fillBox(c, fill, at.Sub(vg.Point{X: 8, Y: 5}), at.Add(vg.Point{X: 8, Y: 5}))
	}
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
