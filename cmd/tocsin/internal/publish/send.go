package publish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	// rowsInFlight is above the publisher's own window, so that it is never what limits speed.
	rowsInFlight = 1 << 15
	// interruptGrace is how long results are still awaited after Ctrl-C, so that few rows end as unknown.
	interruptGrace = 2 * time.Second
)

type sentRow struct {
	row     row
	pending client.Pending
	// err says why the row was not sent.
	err error
}

// Rows sends rows in order until one fails, and tells the report what became of each.
// Its error is about the input: the report holds the failures of rows.
func Rows(ctx context.Context, connection *client.Client, input *Input, report *Report) error {
	publisher, err := connection.NewPublisher(client.PublisherOptions{})
	if err != nil {
		return err
	}
	defer publisher.Close()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(interruptGrace, func() { _ = publisher.Close() }) })()
	sending, stop := context.WithCancel(ctx)
	defer stop()
	if input.total < 0 {
		context.AfterFunc(sending, input.interrupt)
	}

	sent := make(chan sentRow, rowsInFlight)
	var inputErr error
	lastLine := 0
	go func() {
		defer close(sent)
		for {
			row, err := input.next()
			if err != nil {
				inputErr = err
				return
			}
			lastLine = row.line
			next := sentRow{row: row, err: sending.Err()}
			if next.err == nil {
				if next.pending, next.err = publisher.SendChecked(sending, row.checked); next.err != nil {
					stop()
				}
			}
			sent <- next
		}
	}()

	for next := range sent {
		result, err := client.Result{Outcome: client.Unsent}, next.err
		if err == nil {
			if !wait.Closed(next.pending.Done()) {
				report.flush()
			}
			result, err = next.pending.Wait(context.WithoutCancel(ctx))
		}
		report.add(next.row, result, err)
		if len(sent) == 0 {
			report.flush()
		}
		if err != nil && result.Outcome != client.Conflict || report.writeErr != nil {
			stop()
		}
	}

	switch {
	case errors.Is(inputErr, io.EOF):
		return nil
	case errors.As(inputErr, new(*fileinput.Error)):
		return fmt.Errorf("%w; nothing from there on was sent", inputErr)
	case sending.Err() != nil:
		return fmt.Errorf("stopped: no row after that of line %d was sent", lastLine)
	default:
		return fmt.Errorf("%w; no row after that of line %d was sent", inputErr, lastLine)
	}
}
