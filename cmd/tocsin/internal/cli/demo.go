package cli

import (
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/tocsin/tocsin/sim"
)

const demoPace = 2 * time.Second

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a cluster survive the takeover of its leader",
		Long: "Start a throw-away cluster in this process, publish alerts, turn the leader bad, evict it and replace the other brokers.\n" +
			"It opens no port, ends within a minute, checks what it claims and exits 1 if any of it is untrue.",
		GroupID: groupTry,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			var pace time.Duration
			if file, ok := command.OutOrStdout().(*os.File); ok && term.IsTerminal(int(file.Fd())) {
				pace = demoPace
			}
			return sim.Demo(command.Context(), command.OutOrStdout(), pace)
		},
	}
}
