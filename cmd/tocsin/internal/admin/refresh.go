package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/internal/health"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	refreshPause = 50 * time.Millisecond
	// refresherAbsence is how long the refresher may seem gone before the command stops waiting for it.
	refresherAbsence = 10 * time.Second
)

// Refresh gives the refresher an order and waits until it is carried out. It returns the status before and after.
func Refresh(ctx context.Context, connection *client.Client, order *api.Refresh, progress io.Writer) (before, after *client.Status, err error) {
	return command(ctx, connection, order, progress, func(report *api.Report) bool { return !Replaces(order) || granted(order, report) })
}

// Replaces reports whether an order asks for brokers to be replaced.
func Replaces(order *api.Refresh) bool {
	return order.Action == api.Refresh_ACTION_NOW || order.Action == api.Refresh_ACTION_ALL
}

// command waits until the refresher has read the order, and its report shows that it is done.
func command(ctx context.Context, connection *client.Client, order *api.Refresh, progress io.Writer, done func(*api.Report) bool) (before, after *client.Status, err error) {
	if before, err = connection.Status(ctx); err != nil {
		return nil, nil, err
	}
	result, err := connection.Administer(ctx, &api.Command{Action: &api.Command_Refresh{Refresh: order}})
	if err != nil {
		return nil, nil, err
	}
	after, err = awaitRefresher(ctx, connection, progress, func(report *api.Report) bool {
		return report.WishesRead >= max(result.Offset, before.Report.GetWishesRead()+1) && done(report)
	})
	if err != nil {
		return nil, nil, fmt.Errorf("the request is in the ledger and still stands, but %w", err)
	}
	return before, after, nil
}

// granted reports whether the brokers that an order may have meant are gone, and their successors are well.
func granted(order *api.Refresh, report *api.Report) bool {
	return report.Retiring == 0 && !slices.ContainsFunc(report.Slots, func(slot *api.SlotReport) bool {
		return slot.Slot == order.Slot && !slot.Healthy || slot.Queued && (order.Slot == 0 || slot.Slot == order.Slot)
	})
}

// awaitRefresher tells what the refresher is doing until its report is as wanted.
func awaitRefresher(ctx context.Context, connection *client.Client, progress io.Writer, wanted func(*api.Report) bool) (*client.Status, error) {
	told, lastSeen := "", time.Now()
	for began := time.Now(); ; {
		status, err := connection.Status(ctx)
		if err == nil && status.Report != nil {
			if wanted(status.Report) && status.Report.Epoch == status.Roster.Epoch {
				return status, nil
			}
			if health.Summarise(status).Refresher.Alive {
				lastSeen = time.Now()
			}
			if news := cmp.Or(status.Report.Overdue, status.Report.Activity, told); news != told {
				told = news
				fmt.Fprintln(progress, display.Printable(news))
			}
		}
		if time.Since(lastSeen) > refresherAbsence {
			return nil, errors.New("the refresher is not heard from: see `tocsin status`")
		}
		if !wait.Sleep(ctx, min(refreshPause+time.Since(began)/20, time.Second)) {
			return nil, fmt.Errorf("it is not done after %v: %s", time.Since(began).Round(time.Second), display.Printable(cmp.Or(told, "the refresher has not taken it up")))
		}
	}
}
