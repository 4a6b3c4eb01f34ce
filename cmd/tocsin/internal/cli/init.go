package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
	"github.com/tocsin/tocsin/signing"
)

const (
	defaultDelegation = 365 * 24 * time.Hour
	longestDelegation = 10 * defaultDelegation
)

func checkValidity(valid time.Duration) error {
	if valid < time.Minute || valid > longestDelegation {
		return usagef("--valid must be from 1m to %.0fh, not %v", longestDelegation.Hours(), valid)
	}
	return nil
}

func initCommand() *cobra.Command {
	var dir string
	var slots []string
	var valid time.Duration
	command := &cobra.Command{
		Use:     "init --dir DIR --slots HOST:PORT,...",
		Short:   "Make the keys and files of a new cluster",
		Long:    "Make the keys and files of a new cluster. Run it on a machine that you trust: the root key stays there.\nIt starts nothing, and overwrites nothing.",
		Example: "  tocsin init --dir prod --slots 192.0.2.1:7400,192.0.2.2:7400,192.0.2.3:7400,192.0.2.4:7400",
		GroupID: groupOperate,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if dir == "" || len(slots) == 0 {
				return usagef("--dir and --slots are required")
			}
			for i := range slots {
				slots[i] = strings.TrimSpace(slots[i])
			}
			if err := setup.CheckSlots(slots); err != nil {
				return usagef("--slots: %w", err)
			}
			if err := checkValidity(valid); err != nil {
				return err
			}
			if err := setup.Found(dir, slots, valid); err != nil {
				return err
			}
			table := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, file := range [][2]string{
				{setup.RootFile, "secret: keep it offline; only `tocsin delegate` needs it"},
				{setup.CredentialsFile, "secret: for the refresher, until " + time.Now().Add(valid).UTC().Format(time.DateOnly)},
				{setup.AdminKeyFile, "secret: administers the cluster"},
				{setup.PublisherFile, "secret: publishes on the channel pub"},
				{setup.ClusterFile, "public: all that a client needs"},
				{setup.CAFile, "public: for stock gRPC clients"},
			} {
				fmt.Fprintf(table, "%s\t%s\n", filepath.Join(dir, file[0]), file[1])
			}
			return table.Flush()
		},
	}
	command.Flags().StringVar(&dir, "dir", "", "the `folder` to write to")
	command.Flags().StringSliceVar(&slots, "slots", nil, "the public `addresses` of the 4 or 7 slots")
	command.Flags().Var(longSpanIn(&valid, defaultDelegation), "valid", "how long the refresher's credentials last")
	return command
}

func delegateCommand() *cobra.Command {
	var rootPath, out string
	var terms signing.Terms
	var valid time.Duration
	command := &cobra.Command{
		Use:   "delegate --root FILE --generation N --out FILE",
		Short: "Make new credentials for the refresher",
		Long: "Make new credentials for the refresher: before the old ones expire, when they are lost, or when its key may be stolen.\n" +
			"Once a refresher has started with them, the brokers obey no earlier ones.",
		Example: "  tocsin delegate --root root.json --generation 1 --out renewed.json",
		GroupID: groupOperate,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if rootPath == "" || out == "" {
				return usagef("--root and --out are required")
			}
			if terms.Generation == 0 {
				// The root file is offline and knows of no restore, so any default could be wrong.
				return usagef("--generation is required: it is 1 until the first restore, and `tocsin status` shows it")
			}
			if err := checkValidity(valid); err != nil {
				return err
			}
			root, err := signing.LoadRoot(rootPath)
			if err != nil {
				return err
			}
			terms.Issued = time.Now()
			terms.Expires = terms.Issued.Add(valid)
			if terms.Serial == 0 {
				terms.Serial = setup.SerialAt(terms.Issued)
			}
			credentials, err := root.Delegate(terms)
			if err != nil {
				return err
			}
			if err := credentials.Save(out); err != nil {
				return err
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "%s: generation %d, serial %d, until %s\n", out, terms.Generation, terms.Serial, terms.Expires.UTC().Format(time.DateOnly))
			return err
		},
	}
	command.Flags().StringVar(&rootPath, "root", "", "the root `file` from tocsin init")
	command.Flags().StringVar(&out, "out", "", "the credentials `file` to write, which must not exist")
	command.Flags().Var(longSpanIn(&valid, defaultDelegation), "valid", "how long the credentials last")
	command.Flags().Uint64Var(&terms.Serial, "serial", 0, "a `number` above that of all earlier credentials (default: the time in milliseconds)")
	command.Flags().Uint64Var(&terms.Generation, "generation", 0, "the `number` that tocsin status shows, which rises with each restore")
	return command
}
