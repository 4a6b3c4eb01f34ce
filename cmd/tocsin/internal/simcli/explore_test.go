package simcli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/cli"
	"github.com/tocsin/tocsin/internal/explore"
)

func TestExploreEndsWithItsFigures(t *testing.T) {
	var out, errs strings.Builder
	status := cli.Run(t.Context(), strings.Fields("sim explore --count 20 --seed 5 --json"), nil, &out, &errs, Commands()...)
	var got map[string]any
	want, _ := explore.Run(t.Context(), 5, 20, nil)
	if err := json.Unmarshal([]byte(out.String()), &got); err != nil || status != 0 || got["schedules"] != 20.0 || got["violations"] != 0.0 || got["digest"] != want.Digest {
		t.Fatalf("status %d, %v: %s%s", status, err, &out, &errs)
	}
	if status := cli.Run(t.Context(), strings.Fields("sim explore --count 0"), nil, &out, &errs, Commands()...); status != 2 || !strings.Contains(errs.String(), "--count") {
		t.Errorf("a count of 0 gave status %d: %s", status, &errs)
	}
}
