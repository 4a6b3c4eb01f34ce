package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
)

// Retention erases for good, so a bound below these is taken for a slip, such as a forgotten unit.
const (
	leastRetentionAge   = time.Second
	leastRetentionBytes = 64 << 10
)

func settingsCommand() *cobra.Command {
	var f adminFlags
	command := &cobra.Command{Use: "settings", Short: "Show or change retention and the number of admins that a change needs", GroupID: groupAdmin, Args: cobra.NoArgs}
	command.RunE = f.connected(func(command *cobra.Command, connection *client.Client, _ []string) error {
		settings, err := connection.Settings(command.Context())
		if err != nil {
			return err
		}
		settings.Policy = ""
		return printList(command.OutOrStdout(), f.json, []*client.Settings{settings}, "REVISION\tAPPROVALS\tRETENTION", func(s *client.Settings) []string {
			return []string{fmt.Sprint(s.Revision), fmt.Sprint(s.Approvals), describeRetention(s.RetentionAgeSeconds, s.RetentionBytes)}
		})
	})
	f.bind(command)

	approvals := &cobra.Command{Use: "approvals K", Short: "Make every later admin command need K admins", Args: cobra.ExactArgs(1)}
	approvals.RunE = f.connected(func(command *cobra.Command, connection *client.Client, args []string) error {
		count, err := strconv.ParseUint(args[0], 10, 32)
		if err != nil || count == 0 {
			return usagef("K is a whole number from 1 up, not %q", args[0])
		}
		return f.changeNow(command, connection, &api.Command{Action: &api.Command_SetApprovals{SetApprovals: uint32(count)}})
	})
	command.AddCommand(f.changing(approvals), f.changing(retentionCommand(&f)))
	return command
}

func retentionCommand(f *adminFlags) *cobra.Command {
	var age, size string
	command := &cobra.Command{
		Use: "retention", Short: "Bound the ledger by age and size; what is past either bound is erased for good", Args: cobra.NoArgs,
		Example: "  tocsin settings retention --age 90d --size 20GiB",
	}
	command.RunE = f.connected(func(command *cobra.Command, connection *client.Client, _ []string) error {
		settings, err := connection.Settings(command.Context())
		if err != nil {
			return err
		}
		retention := &api.Retention{AgeSeconds: settings.RetentionAgeSeconds, Bytes: settings.RetentionBytes}
		if command.Flags().Changed("age") {
			if retention.AgeSeconds, err = parseRetentionAge(age); err != nil {
				return err
			}
		}
		if command.Flags().Changed("size") {
			if retention.Bytes, err = parseRetentionSize(size); err != nil {
				return err
			}
		}
		return f.change(command, connection, settings, &api.Command{Action: &api.Command_SetRetention{SetRetention: retention}})
	})
	command.Flags().StringVar(&age, "age", "", "keep records for this `long`, such as 36h or 90d, or off")
	command.Flags().StringVar(&size, "size", "", "keep this `much`, such as 500MiB or 20GB, or off")
	command.MarkFlagsOneRequired("age", "size")
	return command
}

func parseRetentionAge(text string) (int64, error) {
	if strings.EqualFold(text, "off") {
		return 0, nil
	}
	var age time.Duration
	if longSpanIn(&age, 0).Set(text) != nil || age < leastRetentionAge {
		return 0, usagef("--age is a span from %v up, such as 36h or 90d, or off, not %q", leastRetentionAge, text)
	}
	return int64(age / time.Second), nil
}

func parseRetentionSize(text string) (uint64, error) {
	if strings.EqualFold(text, "off") {
		return 0, nil
	}
	size, err := humanize.ParseBytes(text)
	// The library drops commas, which would turn 1,5GB into 15GB.
	if err != nil || size < leastRetentionBytes || strings.Contains(text, ",") {
		return 0, usagef("--size is a size from %s up, such as 500MiB or 1.5GB, or off, not %q", humanize.IBytes(leastRetentionBytes), text)
	}
	return size, nil
}

func describeRetention(ageSeconds int64, bytes uint64) string {
	const day = 24 * 3600
	age, size := "any age", "any size"
	if ageSeconds%day == 0 && ageSeconds != 0 {
		age = fmt.Sprintf("%dd", ageSeconds/day)
	} else if ageSeconds != 0 {
		age = (time.Duration(ageSeconds) * time.Second).String()
	}
	if bytes != 0 {
		size = humanize.IBytes(bytes)
	}
	return age + ", " + size
}
