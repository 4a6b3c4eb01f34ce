package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/settings"
	driver "github.com/tocsin/tocsin/internal/refresh/command"
	"github.com/tocsin/tocsin/internal/refresh/spread"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/schedule"
)

func conformCommand() *cobra.Command {
	var path string
	var slot int
	command := &cobra.Command{
		Use:   "conform --config FILE",
		Short: "Check a cloud.command program against its contract",
		Long: "Check a cloud.command program against its contract, and name the first rule that it breaks.\n" +
			"It boots two real servers, moves a slot's address between them and deletes them, so it refuses a cluster that has servers.",
		GroupID: groupOperate,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if path == "" {
				return usagef("--config is required")
			}
			file, err := settings.Load(path)
			if err != nil {
				return err
			}
			config, err := file.Open()
			if err != nil {
				return err
			}
			if slot < 1 || slot > len(config.Cluster.Slots) {
				return usagef("--slot must be from 1 to %d", len(config.Cluster.Slots))
			}
			clusterFile, err := config.Cluster.Encode()
			if err != nil {
				return err
			}
			spec := cloud.Spec{Broker: &peerapi.BrokerConfig{ClusterFile: string(clusterFile), Slot: uint32(slot)}}
			spec.Image, spec.Zone = schedule.Place(config.Schedule, schedule.State{}, slot)
			if sites, ok := config.Cloud.(*spread.Cloud); ok {
				config.Cloud, spec = sites.Route(spec)
			}
			program, ok := config.Cloud.(*driver.Cloud)
			if !ok {
				return fmt.Errorf(`%s: the cloud of slot %d is not a "command"`, path, slot)
			}
			return program.Conform(command.Context(), spec, func(rule string) { fmt.Fprintln(command.OutOrStdout(), "ok:", rule) })
		},
	}
	command.Flags().StringVar(&path, "config", "", "the refresher's configuration `file`")
	command.Flags().IntVar(&slot, "slot", 1, "the `slot` to boot the servers for")
	return command
}
