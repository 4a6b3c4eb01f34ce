// Package spelling reads numbers and times as people and spreadsheets write them,
// and refuses the spellings that could mean two things.
package spelling

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// ErrAmbiguous marks a spelling that has two readings.
var ErrAmbiguous = errors.New("is ambiguous")

// A Decimal says which mark starts the fraction of a number.
type Decimal int

// The first two apply where the user has not said.
const (
	// LikelyPoint reads 1.234 as a fraction, and refuses 1,234.
	LikelyPoint Decimal = iota
	// Unsure refuses both.
	Unsure
	Point
	Comma
	// Fraction reads both as fractions, for numbers that cannot reach a thousand.
	Fraction
)

var (
	withPoint = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+|[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?)([eE][+-]?\d+)?$`)
	withComma = regexp.MustCompile(`^[+-]?(\d+,?\d*|,\d+|[1-9]\d{0,2}([. ']\d{3})+(,\d*)?)([eE][+-]?\d+)?$`)

	typography  = strings.NewReplacer("\u00a0", " ", "\u202f", " ", "\u2212", "-", "\u2019", "'")
	stripPoints = strings.NewReplacer(".", "", " ", "", "'", "", ",", ".")
	stripCommas = strings.NewReplacer(",", "", " ", "", "'", "")
)

// Number reads a decimal number, with or without digit groups, an exponent or a per cent sign.
func Number(text string, decimal Decimal) (float64, error) {
	if hasOneReading(text, decimal) {
		return Literal(text)
	}
	return anyNumber(text, decimal)
}

// hasOneReading finds the usual numbers, such as 7 and 0.25, which need no pattern. Three digits after a point may be a group.
func hasOneReading(text string, decimal Decimal) bool {
	isDigits := func(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
	whole, fraction, hasPoint := strings.Cut(text, ".")
	return isDigits(whole) && (!hasPoint || decimal != Comma && len(fraction) != 3 && isDigits(fraction))
}

func anyNumber(text string, decimal Decimal) (float64, error) {
	digits, percent := strings.CutSuffix(typography.Replace(strings.TrimSpace(text)), "%")
	digits = strings.TrimSpace(digits)
	point := decimal != Comma && withPoint.MatchString(digits)
	comma := decimal != Point && withComma.MatchString(digits)
	if point && comma && strings.ContainsAny(digits, ".,") {
		hasPoint := strings.Contains(digits, ".")
		if decimal != Fraction && (decimal != LikelyPoint || !hasPoint) {
			return 0, fmt.Errorf("%s %w: the mark may start a fraction or group thousands", Quote(text), ErrAmbiguous)
		}
		point = hasPoint
	}
	switch {
	case point:
		digits = stripCommas.Replace(digits)
	case comma:
		digits = stripPoints.Replace(digits)
	default:
		return 0, fmt.Errorf("%s is not a number", Quote(text))
	}
	if percent {
		// Dividing by 100 would round twice.
		digits += "e-2"
	}
	return Literal(digits)
}

// Literal reads a number as JSON spells it. It refuses a whole number that a float64 would alter.
func Literal(digits string) (float64, error) {
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is not a number that fits 64 bits", Quote(digits))
	}
	if math.Abs(number) >= 1<<53 && !strings.ContainsAny(digits, ".eE") {
		written := strings.TrimLeft(digits, "+-0")
		exact, shortest := strconv.FormatFloat(math.Abs(number), 'f', 0, 64), strconv.FormatFloat(math.Abs(number), 'f', -1, 64)
		if written != exact && written != shortest {
			return 0, fmt.Errorf("%s has more digits than a number keeps: send it as text", Quote(digits))
		}
	}
	return number, nil
}

// Quote makes a user's text short and safe enough for a message.
func Quote(text string) string {
	const most = 60
	for count := range text {
		if count >= most {
			return strconv.Quote(text[:count]) + "..."
		}
	}
	return strconv.Quote(text)
}
