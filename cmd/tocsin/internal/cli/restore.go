package cli

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
	"github.com/tocsin/tocsin/signing"
)

func restoreCommand() *cobra.Command {
	var r setup.Restoration
	var rootPath string
	var archive archiveFlags
	command := &cobra.Command{
		Use:   "restore [BACKUP] --root FILE --dir DIR --slots HOST:PORT,...",
		Short: "Prepare a new generation of a cluster from a backup or an archive",
		Long: "Verify a backup, and write the files with which a refresher boots new brokers from it. It starts nothing.\n" +
			"The new generation may have 4 or 7 slots. Keys, policy and receipts carry over; whatever came after the backup is lost.",
		Example: "  tocsin restore monday.backup --root old/root.json --dir new --slots 127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403\n  tocsin dev --dir new",
		GroupID: groupAdmin,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if archived, err := archive.given(command); err != nil {
				return err
			} else if archived == (len(args) > 0) {
				return usagef("give either a backup or --archive")
			}
			if rootPath == "" || r.Dir == "" {
				return usagef("--root, --dir and --slots are required")
			}
			if err := setup.CheckSlots(r.Slots); err != nil {
				return usagef("--slots: %w", err)
			}
			if err := checkValidity(r.Valid); err != nil {
				return err
			}
			if r.Root, err = signing.LoadRoot(rootPath); err != nil {
				return err
			}
			if len(args) > 0 {
				return restore(command, r, args[0], args[0])
			}
			cluster, err := r.Root.Cluster(r.Slots)
			if err != nil {
				return err
			}
			return archive.withBackup(command.Context(), cluster, func(path string) error { return restore(command, r, path, archive.Location) })
		},
	}
	command.Flags().StringVar(&rootPath, "root", "", "the root `file` from tocsin init")
	command.Flags().StringVar(&r.Dir, "dir", "", "the `folder` to write to")
	command.Flags().StringSliceVar(&r.Slots, "slots", nil, "the public `addresses` of the 4 or 7 slots; keep the old ones so that clients find the cluster")
	command.Flags().Var(longSpanIn(&r.Valid, defaultDelegation), "valid", "how long the refresher's credentials last")
	archive.bind(command, "restore the latest save point in this `folder or URL` of a bucket")
	return command
}

// restore calls the backup at path by a name that means something to the user.
func restore(command *cobra.Command, r setup.Restoration, path, name string) error {
	r.Backup = path
	summary, generation, err := r.Write()
	if err != nil {
		return err
	}
	summary.File = name
	_, err = fmt.Fprintf(command.OutOrStdout(), "%s\nGeneration %d is prepared. Delete any old brokers, then start a refresher with an empty journal and:\n"+
		"  cluster: %s\n  credentials: %s\n  backup: %s\nor, for slots on this machine: tocsin dev --dir %s\n"+
		"Admins and publishers go on with the key files that they have.\n",
		describeBackup(summary), generation, filepath.Join(r.Dir, setup.ClusterFile), filepath.Join(r.Dir, setup.CredentialsFile),
		filepath.Join(r.Dir, setup.BackupFile), shellWord(r.Dir))
	return err
}
