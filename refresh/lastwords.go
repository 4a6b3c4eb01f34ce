package refresh

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/refresh/cloud"
)

const (
	// logPatience is the longest that reading a log holds up a deletion, since an intruder may be on that server.
	logPatience = 10 * time.Second
	// loggedLines is how much of a failed broker's log goes into the refresher's own.
	loggedLines = 40
)

// crashLine starts the account of a crash. What follows it is a stack, which says less.
var crashLine = regexp.MustCompile(`(^|\]:? )(panic: |fatal error: |Kernel panic|Out of memory)`)

// hearLastWords logs and reports the end of a failed broker's log. It is part of a job's work, and not of the loop.
func (r *Refresher) hearLastWords(ctx context.Context, slot int, instance string) {
	reader, ok := r.config.Cloud.(cloud.LogReader)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, logPatience)
	defer cancel()
	log, err := reader.ReadLog(ctx, instance)
	if err != nil {
		r.config.Logger.Warn("cannot read the log of a failed broker", "instance", instance, "error", words(err))
	} else if lines := lastLines(log); len(lines) > 0 {
		r.config.Logger.Warn("the log of a failed broker", "instance", instance, "lines", lines)
		r.post(func() { r.emit(Event{Kind: LastWords, Slot: slot, Instance: instance, Reason: lastWords(lines)}) })
	}
}

// lastLines returns the printable lines from the last crash on, or else those at the end.
func lastLines(log string) (lines []string) {
	for line := range strings.Lines(log[max(len(log)-guest.LogBytes, 0):]) {
		if line = strings.TrimSpace(printable(line)); line != "" {
			lines = append(lines, line)
		}
	}
	for i, line := range slices.Backward(lines) {
		if crashLine.MatchString(line) {
			return first(lines[i:], loggedLines)
		}
	}
	return lines[max(len(lines)-loggedLines, 0):]
}

// lastWords returns the line that names a crash, or else as many of the last lines as a report has room for.
func lastWords(lines []string) (text string) {
	if crashLine.MatchString(lines[0]) {
		return lines[0]
	}
	for _, line := range slices.Backward(lines) {
		if text != "" {
			line += " | " + text
		}
		if utf8.RuneCountInString(line) > maxWords {
			break
		}
		text = line
	}
	return text
}
