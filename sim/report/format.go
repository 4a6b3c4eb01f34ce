package report

import (
	"math"
	"strconv"
	"time"

	"github.com/tocsin/tocsin/sim/exposure"
)

const (
	minute = 60.0
	hour   = 60 * minute
	day    = 24 * hour
	// absent stands in a cell for what never happened.
	absent = "-"
)

// significant writes three significant digits, or all of a whole number's, without an exponent.
func significant(x float64) string {
	if x == 0 || x >= 100 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// A unit turns a quantity into a figure and its suffix.
type unit struct {
	size   float64
	suffix string
}

func (u unit) format(x float64) string { return significant(x/u.size) + u.suffix }

// A measure chooses the unit that suits a quantity.
type measure func(float64) unit

func (m measure) format(x float64) string { return m(x).format(x) }

var (
	plain   measure = func(float64) unit { return unit{1, ""} }
	percent measure = func(float64) unit { return unit{0.01, "%"} }
	seconds measure = func(s float64) unit {
		switch {
		case s > 0 && s < 1:
			return unit{0.001, " ms"}
		case s < minute:
			return unit{1, " s"}
		case s < hour:
			return unit{minute, " min"}
		case s < day:
			return unit{hour, " h"}
		}
		return unit{day, " d"}
	}
)

func duration(d time.Duration) string { return seconds.format(d.Seconds()) }

// estimate leaves out an interval too narrow to show in three digits.
func (m measure) estimate(e exposure.Estimate) cell {
	u := m(e.Value)
	value, low, high := significant(e.Value/u.size), significant(e.Low/u.size), significant(e.High/u.size)
	switch {
	case e.Censored:
		return cell{Text: "> " + value + u.suffix}
	case e.Loose:
		return cell{Text: value + u.suffix, Note: "rare; at most " + high + u.suffix}
	case math.IsInf(e.High, 1):
		return cell{Text: value + u.suffix, Note: low + " or more"}
	case low == high:
		return cell{Text: value + u.suffix}
	}
	return cell{Text: value + u.suffix, Note: low + " to " + high}
}

func exact(x float64) string { return strconv.FormatFloat(x, 'g', -1, 64) }
