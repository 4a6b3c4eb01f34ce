package cli

import (
	"slices"
	"testing"
)

func TestOnlyUntouchedReadOnlyMappingsOfTheBinaryAreReleased(t *testing.T) {
	entry := func(span, access, file, anonymous, swap string) string {
		return span + " " + access + " 00002000 fe:00 9979024     " + file + "\nRss: 64 kB\nAnonymous: " + anonymous + " kB\nSwap: " + swap + " kB\nVmFlags: rd mr\n"
	}
	const binary = "/opt/my tools/tocsin"
	smaps := entry("1000-2000", "r-xp", binary, "0", "0") +
		entry("2000-3000", "r--p", binary, "4", "0") +
		entry("3000-4000", "r--p", binary, "0", "4") +
		entry("4000-5000", "rw-p", binary, "0", "0") +
		entry("5000-6000", "r-xp", "/usr/lib/libc.so.6", "0", "0") +
		entry("6000-7000", "r--p", "", "0", "0") +
		entry("7000-a000", "r--p", binary, "0", "0")
	if got, want := cleanMappings(smaps, binary), []mapping{{0x1000, 0x2000}, {0x7000, 0xa000}}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
