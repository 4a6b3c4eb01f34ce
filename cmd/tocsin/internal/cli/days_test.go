package cli

import (
	"testing"
	"time"
)

func TestALongSpanIsGivenInDaysOrAsADuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"90d": 2160 * time.Hour, "1.5h": 90 * time.Minute, "1.5d": 0, "-1d": 0, "999999d": 0, "90": 0} {
		var got time.Duration
		if err := longSpanIn(&got, 0).Set(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%s gives %v, %v", text, got, err)
		}
	}
}
