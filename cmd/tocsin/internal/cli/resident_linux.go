package cli

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// releaseStartupPages unmaps the pages of the binary that the initialisation of every other
// role has touched. Those that this process needs come back from the page cache.
// Nothing depends on it, so it gives up quietly.
func releaseStartupPages() {
	binary, err := os.Executable()
	if err != nil {
		return
	}
	mappings, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return
	}
	for _, clean := range cleanMappings(string(mappings), binary) {
		_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, clean.start, clean.end-clean.start, syscall.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// cleanMappings returns those that hold nothing but the file's own bytes. One that is read-only
// now may have been written to before, by the dynamic linker or a debugger, and that would be lost.
func cleanMappings(smaps, file string) (clean []mapping) {
	var candidate *mapping
	for line := range strings.Lines(smaps) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"):
			candidate = new(mapping)
			if _, err := fmt.Sscanf(fields[0], "%x-%x", &candidate.start, &candidate.end); err != nil ||
				strings.Contains(fields[1], "w") || !strings.HasSuffix(line, " "+file+"\n") {
				candidate = nil
			}
		case (fields[0] == "Anonymous:" || fields[0] == "Swap:") && fields[1] != "0":
			candidate = nil
		case fields[0] == "VmFlags:" && candidate != nil:
			clean = append(clean, *candidate)
		}
	}
	return clean
}
