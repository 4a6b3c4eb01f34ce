package cli

import (
	"context"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/node"
)

// A BrokerRunner runs a broker until ctx ends or the broker fails.
type BrokerRunner func(ctx context.Context, config node.Config) error

// RunBroker is the [BrokerRunner] of a release.
func RunBroker(ctx context.Context, config node.Config) error {
	running, err := node.Start(config)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { running.Close() })()
	return running.Wait()
}

// jsonLogger logs to stderr, from the level that --log-level names.
func jsonLogger(command *cobra.Command, logLevel string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(logLevel)); err != nil {
		return nil, usagef("--log-level is debug, info, warn or error, not %q", logLevel)
	}
	return slog.New(slog.NewJSONHandler(command.ErrOrStderr(), &slog.HandlerOptions{Level: level})), nil
}

func nodeCommand(runBroker BrokerRunner) *cobra.Command {
	var configPath, dir, logLevel string
	var gossip bool
	command := &cobra.Command{
		Use:     "node --config FILE --dir DIR",
		Short:   "Run one broker",
		Long:    "Run one broker. The refresher starts brokers with this command, so you seldom need it.\nLogs go to stderr as JSON Lines.",
		GroupID: groupOperate,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			logger, err := jsonLogger(command, logLevel)
			if err != nil {
				return err
			}
			if configPath == "" || dir == "" {
				return usagef("--config and --dir are required")
			}
			broker, err := node.LoadBrokerConfig(configPath)
			if err != nil {
				return err
			}
			config := node.Config{Broker: broker, Dir: dir, Logger: logger}
			if gossip {
				self, err := os.Executable()
				if err != nil {
					return err
				}
				config.Gossip = []string{self, "gossip"}
			}
			return runBroker(command.Context(), config)
		},
	}
	command.Flags().StringVar(&configPath, "config", "", "the `file` that the refresher wrote for this broker")
	command.Flags().StringVar(&dir, "dir", "", "the `folder` for the ledger and keys")
	command.Flags().StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	command.Flags().BoolVar(&gossip, "gossip", true, "run a child process that tells which peers are down")
	return command
}

// gossipCommand is the child process of a broker.
func gossipCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "gossip",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return node.RunGossip(command.Context(), command.InOrStdin(), command.OutOrStdout())
		},
	}
}
