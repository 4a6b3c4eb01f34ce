package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/settings"
	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/internal/refresh/renew"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

func renewCommand() *cobra.Command {
	var check, status, asJSON, teardown, yes bool
	command := &cobra.Command{
		Use:   "renew SERVICE.yaml",
		Short: "Keep replacing the members of another replicated service",
		Long: "Found another replicated service, such as RabbitMQ, and keep replacing its members one at a time.\n" +
			"It may be stopped or killed at any moment: the service goes on, and it resumes from its journal.\nLogs go to stderr as JSON Lines.",
		GroupID: groupOperate,
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if asJSON && !status {
				return usagef("--json goes only with --status")
			} else if yes != teardown {
				return usagef("--teardown deletes every server of the service, with its data: it needs --yes, which goes with nothing else")
			}
			file, err := settings.LoadService(args[0])
			if err != nil {
				return err
			}
			ctx, out := command.Context(), command.OutOrStdout()
			if status {
				return printRenewal(out, file.Dir, asJSON)
			}
			config, err := file.Open()
			if err != nil {
				return err
			}
			if teardown {
				return renew.TearDown(ctx, config, func(instance string) { fmt.Fprintln(out, "deleted", instance) })
			}
			if err := config.FindHooks(); err != nil {
				return err
			}
			if file.Announce != nil {
				stop, err := announceThrough(&config, *file.Announce)
				if err != nil {
					return err
				}
				defer stop()
			}
			if check {
				return checkRenewal(ctx, config, out)
			}
			if file.MetricsListen != "" {
				stop, err := serveRefresherMetrics(&config.Metrics, file.MetricsListen)
				if err != nil {
					return err
				}
				defer stop()
			}
			config.Logger = slog.New(slog.NewJSONHandler(command.ErrOrStderr(), nil))
			return renew.Run(ctx, config)
		},
	}
	command.Flags().BoolVar(&check, "check", false, "check the file and the cloud, and boot nothing")
	command.Flags().BoolVar(&status, "status", false, "show the servers, and exit with 1 unless all is well")
	command.Flags().BoolVar(&asJSON, "json", false, "print the status as JSON")
	command.Flags().BoolVar(&teardown, "teardown", false, "delete every server of the service, with its data")
	command.Flags().BoolVar(&yes, "yes", false, "confirm --teardown")
	command.MarkFlagsMutuallyExclusive("check", "status", "teardown")
	return command
}

func announceThrough(config *renew.Config, where settings.Announce) (stop func(), err error) {
	cluster, err := signing.LoadCluster(where.Cluster)
	if err != nil {
		return nil, err
	}
	key, err := signing.LoadKey(where.Key)
	if err != nil {
		return nil, err
	}
	connection, err := client.New(cluster, client.Options{Key: key})
	if err != nil {
		return nil, err
	}
	config.Announce = func(ctx context.Context, done renew.Replacement) error {
		_, err := connection.Publish(ctx, client.Notification{
			Channel: where.Channel, Service: cmp.Or(where.Service, config.Name), Type: client.ServiceChange, Subtype: "member replaced",
			Value: client.Text(done.Instance), ID: done.Instance,
			Attributes: map[string]client.Value{"slot": client.Number(float64(done.Slot)), "replaces": client.Text(done.Replaces), "reason": client.Text(done.Reason)},
		})
		return err
	}
	return func() { connection.Close() }, nil
}

func checkRenewal(ctx context.Context, config renew.Config, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	if checker, ok := config.Cloud.(cloud.Checker); ok {
		if err := checker.Check(ctx, config.Schedule.Images, config.Schedule.Zones); err != nil {
			return err
		}
	}
	servers, err := config.Cloud.List(ctx)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "ok: %d members, %s in the cloud\n", config.Members, display.Count(len(servers), "server"))
	return err
}

func printRenewal(out io.Writer, dir string, asJSON bool) error {
	status, err := renew.ReadStatus(dir)
	if err != nil {
		return err
	}
	if asJSON {
		err = json.NewEncoder(out).Encode(status)
	} else {
		err = printRenewalTable(out, status)
	}
	switch {
	case err != nil:
		return err
	case !status.Running:
		return errors.New("it is not running, so this status may be old")
	case !status.Healthy:
		return errors.New("not every slot has a healthy member")
	case status.Overdue:
		return errors.New("a replacement is overdue")
	}
	return nil
}

func printRenewalTable(out io.Writer, status renew.Status) error {
	ago := func(moment time.Time) time.Duration { return time.Since(moment).Round(time.Second) }
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SLOT\tINSTANCE\tADDRESS\tROLE\tAGE\tHEALTH")
	for _, s := range status.Servers {
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%v\t%s\n", s.Slot, display.Printable(s.Instance), display.Printable(cmp.Or(s.Address, "-")),
			s.Role, ago(s.Born), display.Printable(cmp.Or(s.Problem, s.Health)))
	}
	fmt.Fprintf(table, "\nAs of %v ago, after %s.\n", ago(status.Time), display.Count(int(status.Replacements), "replacement"))
	if !status.NextTurn.IsZero() {
		fmt.Fprintf(table, "The next turn is in %v.\n", max(0, -ago(status.NextTurn)))
	}
	if status.Waiting != "" {
		fmt.Fprintf(table, "Waiting: %s.\n", display.Printable(status.Waiting))
	}
	if status.LastError != "" {
		fmt.Fprintf(table, "Last error, %v ago: %s\n", ago(status.LastErrorTime), display.Printable(status.LastError))
	}
	return table.Flush()
}
