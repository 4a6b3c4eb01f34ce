package spelling

import (
	"fmt"
	"testing"
)

func FuzzTheShortCutReadsNumbersAlike(f *testing.F) {
	for _, seed := range []string{"7", "007", "0.25", "1.234", "1.2345", "1.", ".5", "1.2.3", "1x1", "9007199254740993", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for decimal := LikelyPoint; decimal <= Fraction; decimal++ {
			if got, want := fmt.Sprint(Number(text, decimal)), fmt.Sprint(anyNumber(text, decimal)); got != want {
				t.Errorf("%q under %d: got %s, want %s", text, decimal, got, want)
			}
		}
	})
}
