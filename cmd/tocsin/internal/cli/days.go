package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// A longSpan is a flag's duration, which may also be given in whole days.
type longSpan time.Duration

func (s *longSpan) Set(text string) error {
	span, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		span = time.Duration(days) * 24 * time.Hour
	}
	if err != nil {
		return errors.New("give a span such as 36h or 90d")
	}
	*s = longSpan(span)
	return nil
}

// String is empty for no span, so that the help names no default.
func (s *longSpan) String() string {
	if *s == 0 {
		return ""
	}
	return time.Duration(*s).String()
}

func (*longSpan) Type() string { return "duration" }

func longSpanIn(into *time.Duration, preset time.Duration) *longSpan {
	*into = preset
	return (*longSpan)(into)
}
