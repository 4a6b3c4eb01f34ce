// Command planted breaks each rule of packages agreement and handover in turn, and fails unless the checks notice every time.
// Run it from the root of the repository. Arguments, if any, are the names of the bugs to try.
//
// The shipped source holds no bug and no switch. A patched copy is compiled once through an overlay, with
// every bug in it, and an environment variable wakes one.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

const (
	explorer = "internal/explore"
	variable = "TOCSIN_PLANTED_BUG"
)

var (
	patched   = []string{"internal/agreement", "internal/handover"}
	schedules = flag.Int("schedules", 30000, "how many schedules the explorer may take to find a bug")
	// finding matches what the explorer's test says of a violation, and failedTest the line of any test that fails.
	finding    = regexp.MustCompile(`within \d+ schedules, [a-z ]+`)
	failedTest = regexp.MustCompile(`--- FAIL: \w+`)
)

func main() {
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "planted:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(bugs, func(b bug) bool { return b.name == name }) {
			return fmt.Errorf("there is no bug %q", name)
		}
	}
	work, err := os.MkdirTemp("", "planted")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	overlay, err := writeOverlay(work)
	if err != nil {
		return err
	}
	for _, folder := range append(patched, explorer) {
		if output, err := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-c", "-o", work, "./"+folder).CombinedOutput(); err != nil {
			return fmt.Errorf("compiling the patched rules: %w\n%s", err, output)
		}
		// If the tests failed anyway, every bug would seem to be caught.
		if output, err := test(work, folder, 0); err != nil {
			return fmt.Errorf("%s fails with no bug awake: %w\n%s", folder, err, output)
		}
	}
	var missed error
	for i, b := range bugs {
		if len(names) == 0 || slices.Contains(names, b.name) {
			missed = errors.Join(missed, try(work, i+1, b))
		}
	}
	return missed
}

func try(work string, number int, b bug) error {
	began := time.Now()
	folders, pattern, args := patched, failedTest, []string{"-test.run=^" + b.caughtBy + "$"}
	if b.caughtBy == exploring {
		folders, pattern, args = []string{explorer}, finding, append(args, fmt.Sprint("-schedules=", *schedules))
	}
	var said []byte
	for _, folder := range folders {
		output, err := test(work, folder, number, args...)
		if how := pattern.Find(output); err != nil && how != nil {
			fmt.Printf("%5.1fs  %-50s %s\n", time.Since(began).Seconds(), b.name, how)
			return nil
		}
		said = append(said, output...)
	}
	return fmt.Errorf("%q is not caught by %s: %s", b.name, b.caughtBy, said)
}

func test(work, folder string, number int, args ...string) ([]byte, error) {
	command := exec.Command(filepath.Join(work, filepath.Base(folder)+".test"), args...)
	command.Dir, command.Env = work, append(os.Environ(), fmt.Sprintf("%s=%d", variable, number), "GOGC=1000")
	return command.CombinedOutput()
}
