package spelling

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// An Order says how to read a date such as 01/02/2026.
type Order int

// With EitherOrder, such a date is read only if one order is impossible or both agree.
const (
	EitherOrder Order = iota
	DayFirst
	MonthFirst
)

var (
	dateThenClock = regexp.MustCompile(`(?i)^(.*?)(?:(?:T|,? )(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([AP]M)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$`)
	yearLast      = regexp.MustCompile(`^(\d{1,2})([/-])(\d{1,2})[/-](\d{4})$`)
	bareNumber    = regexp.MustCompile(`^\d+([.,]\d+)?$`)

	dateLayouts = []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "2 Jan 2006", "2 January 2006", "2-Jan-2006",
		"Jan 2, 2006", "January 2, 2006", "Jan 2 2006", "January 2 2006", "Mon, 2 Jan 2006",
	}
	clockLayouts = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"}
	zoneLayouts  = []string{"Z07:00", "Z0700", "Z07"}
)

// Time reads a date, with or without a time of day. One without an offset is in zone, or UTC if that is nil.
func Time(text string, order Order, zone *time.Location) (time.Time, error) {
	instant, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		if instant, err = spelledTime(strings.Join(strings.Fields(text), " "), order, cmp.Or(zone, time.UTC)); err != nil {
			return time.Time{}, fmt.Errorf("%s %w", Quote(text), err)
		}
	}
	if !Representable(instant) {
		return time.Time{}, fmt.Errorf("%s is outside the years 1678 to 2261", Quote(text))
	}
	return instant.UTC(), nil
}

// Representable reports whether a time fits the nanoseconds that a notification holds.
func Representable(instant time.Time) bool { return instant.Year() >= 1678 && instant.Year() <= 2261 }

func spelledTime(text string, order Order, zone *time.Location) (time.Time, error) {
	const example = "write it like 2026-01-31 or 2026-01-31T14:05:00Z"
	if bareNumber.MatchString(text) {
		count, err := strconv.ParseInt(text, 10, 64)
		switch {
		case err == nil && len(text) == 10:
			return time.Unix(count, 0), nil
		case err == nil && len(text) == 13:
			return time.UnixMilli(count), nil
		}
		return time.Time{}, fmt.Errorf("is a bare number, perhaps a spreadsheet's serial date: %s", example)
	}
	parts := dateThenClock.FindStringSubmatch(text)
	date, err := orderedDate(parts[1], order)
	if err != nil {
		return time.Time{}, err
	}
	layouts := dateLayouts
	if order != MonthFirst {
		layouts = append([]string{"2.1.2006"}, layouts...)
	}
	day, dayOK := parseAny(layouts, date)
	clock, clockOK := parseAny(clockLayouts, cmp.Or(parts[2], "0:00")+strings.ToUpper(parts[3]))
	offset, offsetOK := parseAny(zoneLayouts, strings.NewReplacer("UTC", "Z", "GMT", "Z").Replace(strings.ToUpper(cmp.Or(parts[4], "Z"))))
	if !dayOK || !clockOK || !offsetOK {
		return time.Time{}, fmt.Errorf("is not a date: %s", example)
	}
	if parts[4] != "" {
		_, seconds := offset.Zone()
		zone = time.FixedZone("", seconds)
	}
	instant := time.Date(day.Year(), day.Month(), day.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), zone)
	hour := instant.Hour()
	if parts[2] != "" && (hour != clock.Hour() || instant.Add(time.Hour).Hour() == hour || instant.Add(-time.Hour).Hour() == hour) {
		return time.Time{}, fmt.Errorf("is skipped or repeated when the clocks change in %s: add its offset, like +01:00", zone)
	}
	return instant, nil
}

// orderedDate puts the year of a date such as 31/01/2026 first, and leaves any other date alone.
func orderedDate(date string, order Order) (string, error) {
	parts := yearLast.FindStringSubmatch(date)
	if parts == nil {
		return date, nil
	}
	day, _ := strconv.Atoi(parts[1])
	month, _ := strconv.Atoi(parts[3])
	switch {
	case order == MonthFirst, order == EitherOrder && month > 12:
		day, month = month, day
	case order == EitherOrder && day <= 12 && day != month:
		return "", fmt.Errorf("%w: the day or the month may come first", ErrAmbiguous)
	}
	return fmt.Sprintf("%s-%d-%d", parts[4], month, day), nil
}

func parseAny(layouts []string, text string) (time.Time, bool) {
	for _, layout := range layouts {
		if parsed, err := time.Parse(layout, text); err == nil {
			return parsed, true
		}
	}
	return time.Time{}, false
}
