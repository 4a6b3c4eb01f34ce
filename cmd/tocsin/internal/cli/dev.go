package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/archiving"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/settings"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
	"github.com/tocsin/tocsin/internal/bucket"
	"github.com/tocsin/tocsin/internal/disk"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/local"
)

const (
	devStartTimeout = 3 * time.Minute
	devStopTimeout  = 30 * time.Second
	devSaveEvery    = 10 * time.Second
)

type devFlags struct {
	setup.Dev
	refresh              string
	keepSuspects, spares int
	verbose              bool
	archive              archiveFlags
}

func devCommand() *cobra.Command {
	var f devFlags
	command := &cobra.Command{
		Use:   "dev --dir DIR",
		Short: "Run a real cluster on this machine",
		Long: "Run a real cluster on this machine: broker processes on loopback, and their refresher.\n" +
			"It prints a line starting \"ready\" when clients can connect. Ctrl-C stops it all, and the same folder resumes it.",
		Example: "  tocsin dev --dir /tmp/tocsin",
		GroupID: GroupTry,
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return f.run(command) },
	}
	flags := command.Flags()
	flags.StringVar(&f.Dir, "dir", "", "the `folder` for the cluster's keys and data")
	flags.IntVar(&f.Brokers, "brokers", 0, "4 or 7 (default 4)")
	flags.IntVar(&f.Port, "port", 0, fmt.Sprintf("the first of the %d ports that it may use (default %d)", setup.DevPorts, setup.DevDefaultPort))
	flags.StringVar(&f.refresh, "refresh", "30s", "the `interval` between replacements, or off; dead and lying brokers are replaced either way")
	flags.IntVar(&f.spares, "spares", 1, "how `many` replacements may be under way at once")
	flags.IntVar(&f.keepSuspects, "keep-suspects", 0, "keep the folders of this `many` evicted suspects")
	f.archive.bind(command, "move old history to this `folder or URL` of a bucket; the cluster remembers it")
	flags.StringVar(&f.archive.Tail, "archive-tail", "", "the `size` of the latest history, which brokers hold themselves (default 32MiB)")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "log every step of the refresher")
	return command
}

func (f *devFlags) run(command *cobra.Command) error {
	interval, err := settings.ParseInterval(f.refresh)
	if err != nil {
		return usagef("--refresh: %w", err)
	}
	if err := f.Check(); err != nil {
		return usageError{err}
	}
	archive, err := f.chooseArchive(command)
	if err != nil {
		return err
	}
	release, err := f.Open()
	if err != nil {
		return err
	}
	defer release()
	file := f.Settings(interval)
	file.KeepSuspects, file.Schedule.Spares = f.keepSuspects, f.spares
	config, err := file.Open()
	if err != nil {
		return err
	}
	config.Logger = devLogger(command.ErrOrStderr(), f.verbose)
	processes := config.Cloud.(*local.Cloud)
	if err := f.CheckPorts(command.Context(), processes); err != nil {
		return err
	}
	stopMetrics, err := serveRefresherMetrics(&config.Metrics, file.MetricsListen)
	if err != nil {
		return err
	}
	defer stopMetrics()
	refresher, err := refresh.New(config)
	if err != nil {
		return err
	}
	job, err := archiving.New(archive, config)
	if err != nil {
		return err
	}
	defer job.Close()
	// A slip should show at once, but a store that is down must not keep a cluster from resuming.
	if used, _ := archiving.InUse(config.Dir); used == nil {
		if err := job.Check(command.Context()); err != nil {
			return err
		}
	}
	err = f.serve(command, refresher, job)
	if errors.Is(err, refresh.ErrLocked) {
		// The brokers are that other refresher's.
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), devStopTimeout)
	defer cancel()
	return errors.Join(err, processes.Stop(ctx))
}

// chooseArchive returns the archive of the flags, or else the one that the cluster depends on, or nil.
func (f *devFlags) chooseArchive(command *cobra.Command) (*settings.Archive, error) {
	given, err := f.archive.given(command)
	if err != nil {
		return nil, err
	}
	archive := &f.archive.Archive
	if !given {
		if archive, err = archiving.InUse(filepath.Join(f.Dir, setup.DevJournalDir)); archive == nil {
			return nil, err
		}
	} else if !bucket.IsURL(archive.Location) {
		err = disk.MakeDir(archive.Location)
	}
	archive.SaveEvery = devSaveEvery
	return archive, err
}

// serve returns once the refresher has stopped.
func (f *devFlags) serve(command *cobra.Command, refresher *refresh.Refresher, job *archiving.Job) error {
	ctx, cancel := context.WithCancel(command.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- job.Beside(ctx, refresher.Run) }()
	select {
	case err := <-ended:
		return err
	case <-time.After(devStartTimeout):
		cancel()
		report := refresher.Report()
		return errors.Join(<-ended, fmt.Errorf("the cluster is not ready after %v (%s); the brokers' logs are under %s",
			devStartTimeout, cmp.Or(report.GetOverdue(), report.GetActivity(), "no quorum answers"), filepath.Join(f.Dir, setup.DevBrokersDir)))
	case <-refresher.Ready():
	}
	defer f.serveConsole(command)()
	variables := "TOCSIN_CLUSTER=" + shellWord(filepath.Join(f.Dir, setup.ClusterFile))
	// A restored folder has no publisher's key until its owner copies one in.
	key := filepath.Join(f.Dir, setup.PublisherFile)
	if _, err := os.Stat(key); err == nil {
		variables += " TOCSIN_KEY=" + shellWord(key)
	}
	fmt.Fprintf(command.OutOrStdout(), "ready: %d brokers on ports %d to %d. In another terminal:\n  export %s\n  tocsin status\n", f.Brokers, f.Port, f.Port+f.Brokers-1, variables)
	return <-ended
}

// shellWord quotes text that a user may paste into a shell.
func shellWord(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func devLogger(out io.Writer, verbose bool) *slog.Logger {
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, attribute slog.Attr) slog.Attr {
		if attribute.Key == slog.TimeKey {
			attribute.Value = slog.StringValue(attribute.Value.Time().Format("15:04:05.000"))
		}
		return attribute
	}}
	if verbose {
		options.Level = slog.LevelDebug
	}
	return slog.New(slog.NewTextHandler(out, options))
}
