package spelling

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"
)

func TestNumberSpellings(t *testing.T) {
	for _, c := range []struct {
		text    string
		decimal Decimal
		want    float64
	}{
		{"0.5", LikelyPoint, 0.5}, {" 0,5 ", LikelyPoint, 0.5}, {"0,125", Unsure, 0.125}, {".5", Unsure, 0.5},
		{"5E-1", Unsure, 0.5}, {"5,0E-01", Unsure, 0.5}, {"57 %", Unsure, 0.57}, {"\u22123", Unsure, -3},
		{"1.234", LikelyPoint, 1.234}, {"1.234", Comma, 1234}, {"1,234", Comma, 1.234}, {"1,234", Point, 1234},
		{"1,000", Fraction, 1}, {"1.000", Fraction, 1}, {"1,234.5", Unsure, 1234.5}, {"1.234,5", Unsure, 1234.5},
		{"1\u202f234,5", Unsure, 1234.5}, {"1,234,567", Unsure, 1234567}, {"9007199254740992", Unsure, 1 << 53},
	} {
		if got, err := Number(c.text, c.decimal); err != nil || got != c.want {
			t.Errorf("Number(%q, %d) = %v, %v; want %v", c.text, c.decimal, got, err, c.want)
		}
	}
	for _, text := range []string{"", "NaN", "inf", "0x10", "1_000", "n/a", "#DIV/0!", "1,23,4", "1e999", "9007199254740993"} {
		if got, err := Number(text, LikelyPoint); err == nil {
			t.Errorf("Number(%q) = %v", text, got)
		}
	}
	for text, decimal := range map[string]Decimal{"1,234": LikelyPoint, "1.234": Unsure} {
		if _, err := Number(text, decimal); !errors.Is(err, ErrAmbiguous) {
			t.Errorf("Number(%q): %v", text, err)
		}
	}
}

func TestEveryNumberSurvivesEitherMark(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.Float64().Draw(t, "number")
		text := strconv.FormatFloat(want, rapid.SampledFrom([]byte("fgE")).Draw(t, "format"), -1, 64)
		for decimal, text := range map[Decimal]string{LikelyPoint: text, Comma: strings.ReplaceAll(text, ".", ",")} {
			if got, err := Number(text, decimal); err != nil || got != want {
				t.Fatalf("Number(%q) = %v, %v", text, got, err)
			}
		}
	})
}

func TestTimeSpellings(t *testing.T) {
	for want, texts := range map[string][]string{
		"2026-01-31T00:00:00Z": {"2026-01-31", "31/01/2026", "1/31/2026", "31.01.2026", "2026/01/31", "31 Jan 2026", "January 31, 2026", "31-JAN-2026"},
		"2026-01-31T14:05:00Z": {
			"2026-01-31 14:05", "2026-01-31t14:05:00z", "2026-01-31T15:05:00+0100", "1/31/2026 2:05\u202fpm", " 2026-01-31 14:05:00 UTC",
			"2026-01-31 19:35:00,000+05:30", "Sat, 31 Jan 2026 14:05:00 GMT", "1769868300", "1769868300000",
		},
	} {
		for _, text := range texts {
			if got, err := Time(text, EitherOrder, nil); err != nil || got.Format(time.RFC3339Nano) != want {
				t.Errorf("Time(%q) = %v, %v; want %s", text, got, err, want)
			}
		}
	}
	for text, cause := range map[string]string{
		"01/02/2026": "ambiguous", "46053": "serial", "2026-02-30": "not a date", "1/2/26": "not a date",
		"9999-01-01": "outside", "2026-01-31 14:05 CET": "not a date", "2026-01-31 25:00": "not a date",
	} {
		if _, err := Time(text, EitherOrder, nil); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("Time(%q): %v; want %q", text, err, cause)
		}
	}
}

func TestOrderAndZoneAreObeyed(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	for order, want := range map[Order]string{DayFirst: "2026-02-01T09:00:00Z", MonthFirst: "2026-01-02T09:00:00Z"} {
		if got, err := Time("01/02/2026 10:00", order, berlin); err != nil || got.Format(time.RFC3339) != want {
			t.Errorf("order %d: %v, %v", order, got, err)
		}
	}
	for _, text := range []string{"2026-03-29 02:30", "2026-10-25 02:30"} {
		if _, err := Time(text, EitherOrder, berlin); err == nil || !strings.Contains(err.Error(), "clocks change") {
			t.Errorf("Time(%q): %v", text, err)
		}
	}
}
