package simcli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/cli"
	"github.com/tocsin/tocsin/internal/exactjson"
	"github.com/tocsin/tocsin/internal/explore"
)

const (
	exploreProgressEvery = 10 * time.Second
	// exploreGCPercent suits a heap that is tiny and nearly all garbage.
	exploreGCPercent = 1000
)

type simExploreFlags struct {
	count  int
	seed   uint64
	asJSON bool
}

func simExploreCommand() *cobra.Command {
	var flags simExploreFlags
	command := &cobra.Command{
		Use:   "explore",
		Short: "Check the rules of agreement against liars, crashes and bad networks",
		Long: "Drive the brokers' rules of agreement through schedules made from a seed, at 4 and 7 brokers, and check\n" +
			"safety, freshness and progress. The same seed and count give the same digest. It exits 1 if there is a\n" +
			"violation, and prints the last steps of the first few, each with the command that replays it alone.",
		Args: cobra.NoArgs,
		RunE: flags.run,
	}
	command.Flags().IntVar(&flags.count, "count", 5000, "how many schedules to explore")
	command.Flags().Uint64Var(&flags.seed, "seed", 1, "fixes every step of every schedule")
	command.Flags().BoolVar(&flags.asJSON, "json", false, "print a JSON line for each violation shown, and a last one for the run")
	return command
}

func (f *simExploreFlags) run(command *cobra.Command, _ []string) error {
	if f.count < 1 {
		return cli.Usagef("--count is at least 1")
	}
	defer debug.SetGCPercent(debug.SetGCPercent(exploreGCPercent))
	began := time.Now()
	told := began
	summary, interrupted := explore.Run(command.Context(), f.seed, f.count, func(sofar explore.Summary) {
		if time.Since(told) >= exploreProgressEvery {
			told = time.Now()
			fmt.Fprintf(command.ErrOrStderr(), "%d of %d schedules, %d violations\n", sofar.Schedules, f.count, sofar.Violations)
		}
	})
	write := writeExplored
	if f.asJSON {
		write = writeExploredJSON
	}
	err := errors.Join(write(command.OutOrStdout(), summary, time.Since(began)), interrupted)
	if summary.Violations > 0 {
		err = errors.Join(err, fmt.Errorf("%d of %d schedules broke a promise", summary.Violations, summary.Schedules))
	}
	return err
}

func replayCommand(failure explore.Failure) string {
	return fmt.Sprintf("tocsin sim explore --count 1 --seed %d", failure.Seed)
}

func writeExplored(to io.Writer, summary explore.Summary, took time.Duration) error {
	out := bufio.NewWriter(to)
	for _, failure := range summary.Failures {
		fmt.Fprintf(out, "Violation of %q: %s\n  %s\n", failure.Property, failure.Detail, failure.Setting)
		for _, line := range failure.Trace {
			fmt.Fprintf(out, "  %s\n", line)
		}
		fmt.Fprintf(out, "  Replay: %s\n\n", replayCommand(failure))
	}
	fmt.Fprintf(out, "%-22s %9s\n", "State reached", "Schedules")
	for _, state := range slices.Sorted(maps.Keys(summary.Reached)) {
		fmt.Fprintf(out, "%-22s %9d\n", state, summary.Reached[state])
	}
	fmt.Fprintf(out, "\n%d schedules, %d violations, %.0f a second, digest %s\n",
		summary.Schedules, summary.Violations, float64(summary.Schedules)/took.Seconds(), summary.Digest)
	return out.Flush()
}

func writeExploredJSON(out io.Writer, summary explore.Summary, took time.Duration) error {
	for _, failure := range summary.Failures {
		// A seed is a string because many readers round numbers above 2^53.
		if err := exactjson.Print(out, map[string]any{
			"property": failure.Property, "detail": failure.Detail, "seed": fmt.Sprint(failure.Seed), "replay": replayCommand(failure),
			"setting": failure.Setting, "trace": failure.Trace,
		}); err != nil {
			return err
		}
	}
	return exactjson.Print(out, map[string]any{
		"schedules": summary.Schedules, "violations": summary.Violations, "digest": summary.Digest,
		"reached": summary.Reached, "elapsed_ms": took.Milliseconds(),
	})
}
