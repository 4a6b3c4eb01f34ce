package cli

import (
	"os"
	"runtime/debug"
)

// gcPercent lets a heap grow to four times what is live.
const gcPercent = 300

// collectSeldom is for commands that hold little and pass much on, which would spend a tenth of their time on garbage.
// The user's own GOGC wins.
func collectSeldom() (restore func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	before := debug.SetGCPercent(gcPercent)
	return func() { debug.SetGCPercent(before) }
}
