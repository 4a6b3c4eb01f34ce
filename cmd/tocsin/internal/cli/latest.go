package cli

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"
)

func latestCommand() *cobra.Command {
	var f selectionFlags
	command := &cobra.Command{
		Use:     "latest",
		Short:   "Print the current value of each service, type and subtype",
		GroupID: groupAlerts,
		Example: "  tocsin latest --service http://maps.example/v1\n  tocsin latest --type ThreatLevelChange --to 24h   # as it stood a day ago",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			query, err := f.parse(command)
			if err != nil {
				return err
			}
			connection, err := f.connectWithin(false, f.timeout)
			if err != nil {
				return err
			}
			defer connection.Close()
			deliveries, err := connection.Latest(command.Context(), query)
			if err != nil {
				return printableError{err}
			}
			if len(deliveries) == 0 {
				fmt.Fprintln(command.ErrOrStderr(), "nothing matches")
			}
			out := bufio.NewWriter(command.OutOrStdout())
			for i := range deliveries {
				if err := f.print(out, &deliveries[i]); err != nil {
					return err
				}
			}
			return out.Flush()
		},
	}
	f.bind(command, "beginning", "now")
	return command
}
