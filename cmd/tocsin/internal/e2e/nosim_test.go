package e2e

import (
	"os/exec"
	"regexp"
	"testing"
)

func TestTheServersProgramHoldsNoPackageOfTheSimulator(t *testing.T) {
	t.Parallel()
	for program, want := range map[string]bool{"../../nosim": false, "../..": true} {
		packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", program).Output()
		if holds := regexp.MustCompile(`(?m)/tocsin/sim(/|$)`).Match(packages); err != nil || holds != want {
			t.Errorf("the program in %s holds the simulator: %v (%v)", program, holds, err)
		}
	}
}
