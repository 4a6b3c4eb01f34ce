package exposure

import (
	"math"
	"slices"
	"time"
)

// A Point gives the share of some waits that last longer than a time, with its confidence interval.
type Point struct {
	Seconds float64 `json:"seconds"`
	Share   float64 `json:"share"`
	Low     float64 `json:"low"`
	High    float64 `json:"high"`
}

// A Curve is a survival function: each point holds until the next. All waits are watched
// for one horizon, so censoring cannot bend the curve, only keep it from reaching zero.
type Curve []Point

// quantile reads off where the curve and its limits cross a level, which inverts their intervals.
func (c Curve) quantile(q float64, horizon time.Duration) Estimate {
	crossing := func(of func(Point) float64) float64 {
		if i := slices.IndexFunc(c, func(p Point) bool { return of(p) <= 1-q+1e-12 }); i >= 0 {
			return c[i].Seconds
		}
		return math.Inf(1)
	}
	value := crossing(func(p Point) float64 { return p.Share })
	return Estimate{
		Value:    min(value, horizon.Seconds()),
		Low:      min(crossing(func(p Point) float64 { return p.Low }), horizon.Seconds()),
		High:     crossing(func(p Point) float64 { return p.High }),
		Censored: math.IsInf(value, 1),
	}
}

// thinned drops points that lie within half a percent of the last one kept, but for the far tail.
func (c Curve) thinned() Curve {
	kept := c[:1:1]
	for i, p := range c[1:] {
		if last := kept[len(kept)-1]; last.Share-p.Share >= min(0.005, last.Share/2) && last.Share != p.Share || i == len(c)-2 {
			kept = append(kept, p)
		}
	}
	return kept
}

// breachCurve takes the time of each run's first breach, or never.
func breachCurve(firsts []time.Duration, horizon time.Duration) Curve {
	slices.Sort(firsts)
	point := func(at time.Duration, breached int) Point {
		e := proportion(len(firsts)-breached, len(firsts), tail)
		return Point{at.Seconds(), e.Value, e.Low, e.High}
	}
	curve := Curve{point(0, 0)}
	for i, first := range firsts {
		if first != never {
			curve = append(curve, point(first, i+1))
		}
	}
	return append(curve, point(horizon, len(curve)-1))
}

// edges are the upper ends of the bins of exposure windows, each about 1% above the last.
var edges = func() []time.Duration {
	edges := []time.Duration{0}
	for last := edges[0]; last < longestTime; edges = append(edges, last) {
		last += max(time.Millisecond, (last / 100).Truncate(time.Millisecond))
	}
	return edges
}()

// A histogram holds one run's windows in bounded memory.
type histogram struct {
	bins            []uint64
	count, censored uint64
	seconds         float64
	longest         time.Duration
}

func (h *histogram) add(window, horizon time.Duration) {
	h.count++
	h.seconds += min(window, horizon).Seconds()
	h.longest = max(h.longest, min(window, horizon))
	if window >= horizon {
		h.censored++
		return
	}
	if h.bins == nil {
		h.bins = make([]uint64, len(edges))
	}
	bin, _ := slices.BinarySearch(edges, window)
	h.bins[bin]++
}

// A pool sums histograms. Its sums are whole numbers, so the order in which runs finish cannot change them.
type pool struct {
	// For each edge, with x a run's windows that are longer and n all its windows: Σx, Σx² and Σxn.
	longer, squared, crossed []uint64
	count, countSquared      uint64
	runs, contributing       int
	longest                  time.Duration
}

func newPool() *pool {
	return &pool{longer: make([]uint64, len(edges)), squared: make([]uint64, len(edges)), crossed: make([]uint64, len(edges))}
}

func (p *pool) add(h histogram) {
	p.runs++
	if h.count > 0 {
		p.contributing++
	}
	p.count += h.count
	p.countSquared += h.count * h.count
	p.longest = max(p.longest, h.longest)
	for i, longer := 0, h.count; i < len(edges) && longer > 0; i++ {
		if h.bins != nil {
			longer -= h.bins[i]
		}
		p.longer[i] += longer
		p.squared[i] += longer * longer
		p.crossed[i] += longer * h.count
	}
}

// curve widens its intervals by as much as the windows within a run are alike, as when one exploit takes several servers.
func (p *pool) curve() Curve {
	count, runs, t := float64(p.count), float64(p.runs), studentT(max(2, p.contributing))
	var curve Curve
	for i, edge := range edges {
		share, trials := float64(p.longer[i])/count, count
		residuals := float64(p.squared[i]) - 2*share*float64(p.crossed[i]) + share*share*float64(p.countSquared)
		if variance := residuals / (count * count) * runs / (runs - 1); variance > 0 && share > 0 && share < 1 {
			trials = min(count, share*(1-share)/variance)
		}
		low, high := wilson(share, trials, t)
		curve = append(curve, Point{min(edge, p.longest).Seconds(), share, low, high})
		if edge >= p.longest {
			break
		}
	}
	return curve
}
