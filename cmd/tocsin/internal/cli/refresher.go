package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/archiving"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/settings"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
)

const (
	preflightTimeout = 5 * time.Minute
	scrapeTimeout    = 10 * time.Second
)

func refresherCommand() *cobra.Command {
	var path, logLevel string
	var check, standby, teardown, yes bool
	command := &cobra.Command{
		Use:   "refresher --config FILE",
		Short: "Found a cluster, replace its brokers on a schedule, and evict liars",
		Long: "Found a cluster, replace its brokers on a schedule, and evict liars.\n" +
			"It may be stopped or killed at any moment: the brokers go on, and it resumes from its journal.\nLogs go to stderr as JSON Lines.",
		GroupID: groupOperate,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			logger, err := jsonLogger(command, logLevel)
			if err != nil {
				return err
			}
			if path == "" {
				return usagef("--config is required")
			}
			if yes && !teardown {
				return usagef("--yes goes only with --teardown")
			}
			file, err := settings.Load(path)
			if err != nil {
				return err
			}
			config, err := file.Open()
			if err != nil {
				return err
			}
			config.Standby, config.Logger = standby, logger
			switch {
			case check:
				return checkRefresher(command.Context(), config, file.Archive, command.OutOrStdout())
			case teardown:
				return tearDown(command, config, yes)
			case file.MetricsListen != "":
				stop, err := serveRefresherMetrics(&config.Metrics, file.MetricsListen)
				if err != nil {
					return err
				}
				defer stop()
			}
			refresher, err := refresh.New(config)
			if err != nil {
				return err
			}
			archive, err := archiving.New(file.Archive, config)
			if err != nil {
				return err
			}
			defer archive.Close()
			return archive.Beside(command.Context(), refresher.Run)
		},
	}
	command.Flags().StringVar(&path, "config", "", "the configuration `file`")
	command.Flags().BoolVar(&check, "check", false, "check the configuration, the cloud, the archive, the journal and the credentials, and change nothing")
	command.Flags().BoolVar(&standby, "standby", false, "start without a journal beside another refresher with the same credentials, and take over when that falls silent")
	command.Flags().BoolVar(&teardown, "teardown", false, "delete every broker, and with them the ledger; it asks first")
	command.Flags().BoolVar(&yes, "yes", false, "tear down without asking; required when the input is not a terminal")
	command.Flags().StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	command.MarkFlagsMutuallyExclusive("check", "teardown")
	command.MarkFlagsMutuallyExclusive("standby", "teardown")
	return command
}

func checkRefresher(ctx context.Context, config refresh.Config, archive *settings.Archive, out io.Writer) error {
	refresher, err := refresh.New(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	if preflight, ok := config.Cloud.(cloud.Checker); ok {
		if err := preflight.Check(ctx, config.Schedule.Images, config.Schedule.Zones); err != nil {
			return err
		}
	}
	servers, err := config.Cloud.List(ctx)
	if err != nil {
		return err
	}
	if err := refresher.Check(ctx); err != nil {
		return err
	}
	job, err := archiving.New(archive, config)
	if err != nil {
		return err
	}
	defer job.Close()
	if err := job.Check(ctx); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "ok: %d slots, %d servers in the cloud, credentials valid until %s\n",
		len(config.Cluster.Slots), len(servers), config.Credentials.Delegation.Expires.UTC().Format(time.DateOnly))
	return err
}

func serveRefresherMetrics(metrics *prometheus.Registerer, address string) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("serving metrics (is another refresher running?): %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("serving metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	*metrics = registry
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: routes, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout}
	go server.Serve(listener) //nolint:errcheck // It returns only once it is closed.
	return func() { server.Close() }, nil
}
