package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/receipts"
)

// flushEvery bounds the deliveries that are printed but not yet flushed and acknowledged.
const flushEvery = 1024

type subscribeFlags struct {
	selectionFlags
	count    uint64
	receipts string
	// keeper is nil without --receipts.
	keeper *receipts.Keeper
	// unkept is the offset of a delivery that was not printed, because its receipt failed.
	unkept uint64
}

func subscribeCommand() *cobra.Command {
	var f subscribeFlags
	command := &cobra.Command{
		Use:     "subscribe",
		Short:   "Print past and future notifications that a quorum vouches for",
		GroupID: groupAlerts,
		Long: `Print past and future notifications that a quorum of brokers vouches for.

A stale feed and a lying broker are reported on standard error. Without --to, the command
outlasts an outage and goes on where it was, unless --max-stale says otherwise.`,
		Example: `  tocsin subscribe --type ThreatLevelChange --where 'e.value > 0.5'
  tocsin subscribe --from beginning --to now --json
  tocsin subscribe --name pager --topic 'pub.http://maps.example/v1.*'`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.run(command) },
	}
	f.bind(command, "now", "")
	flags := command.Flags()
	flags.Uint64Var(&f.count, "count", 0, "stop after `N` notifications")
	flags.StringVar(&f.receipts, "receipts", "", "append a receipt for each notification to this `file`, for tocsin verify; implies --proofs")
	flags.StringVar(&f.query.Name, "name", "", "make the subscription durable under this `name`: it resumes after what was printed")
	flags.Var(longSpanIn(&f.query.IdleExpiry, 0), "expire", "delete the durable subscription when it has been idle this long (default 30d)")
	flags.DurationVar(&f.query.Interval, "interval", 0, "only the last notification of each service, type and subtype in each such span")
	flags.DurationVar(&f.query.MaxStale, "max-stale", 0, "fail when the feed has been stale this long (default: never, or --timeout with --to)")
	return command
}

func (f *subscribeFlags) run(command *cobra.Command) (err error) {
	query, err := f.parse(command)
	given := command.Flags().Changed
	switch {
	case err != nil:
		return err
	case given("count") && f.count == 0:
		return usagef("--count must be at least 1")
	case given("receipts") && f.receipts == "":
		return usagef("--receipts is empty")
	case given("expire") && query.Name == "":
		return usagef("--expire needs --name")
	case given("to") && !given("from") && query.Name == "" && query.To == client.Now():
		return usagef("from now to now is nothing: give --from, such as --from beginning")
	case given("to") && !given("max-stale"):
		query.MaxStale = f.timeout
	}
	defer collectSeldom()()
	connection, err := f.connectWithin(query.Name != "", f.timeout)
	if err != nil {
		return err
	}
	defer connection.Close()
	if f.receipts != "" {
		if f.keeper, err = receipts.NewKeeper(connection, f.receipts, command.ErrOrStderr()); err != nil {
			return err
		}
		defer f.keeper.Close()
		query.Proofs, f.query.MaxStale = true, query.MaxStale
	}
	subscription, err := connection.Subscribe(command.Context(), query)
	if err != nil {
		return printableError{err}
	}
	err = f.follow(command.Context(), subscription, bufio.NewWriterSize(command.OutOrStdout(), 64<<10))
	if errors.Is(err, context.Canceled) && !given("to") && !given("count") {
		err = nil // Ctrl-C is how an endless subscription ends.
	}
	if err != nil && f.unkept > 0 && query.Name == "" {
		err = fmt.Errorf("%w; go on with --from %d", err, f.unkept)
	} else if cursor := subscription.Cursor(); query.Name == "" && !cursor.IsZero() && (errors.Is(err, client.ErrUnavailable) || errors.Is(err, context.Canceled)) {
		err = fmt.Errorf("%w; go on with --from %s", err, cursor)
	}
	if closeErr := subscription.Close(); closeErr != nil && err == nil {
		err = fmt.Errorf("the last notifications were printed, but may be delivered again: %w", closeErr)
	}
	if err != nil {
		return printableError{err}
	}
	return nil
}

// follow acknowledges only what has been written out.
func (f *subscribeFlags) follow(ctx context.Context, subscription *client.Subscription, out *bufio.Writer) error {
	var printed client.Cursor
	flush := func() error {
		if f.keeper != nil {
			if err := f.keeper.Sync(); err != nil {
				return err
			}
		}
		err := out.Flush()
		if err == nil {
			subscription.Ack(printed)
		}
		return err
	}
	for count := uint64(1); f.count == 0 || count <= f.count; count++ {
		delivery, err := subscription.Next(ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && f.keeper != nil {
			if err = f.keeper.Keep(ctx, delivery, f.query.MaxStale == 0); err != nil {
				f.unkept = delivery.Offset
			}
		}
		if err == nil {
			err = f.print(out, &delivery)
		}
		if err != nil {
			return errors.Join(err, flush())
		}
		if printed = delivery.Cursor; count%flushEvery == 0 || subscription.Buffered() == 0 {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}
