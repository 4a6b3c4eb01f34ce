// Command liar is tocsin, except that whichever broker fills one slot misbehaves from its start.
// It is for measuring a cluster of real processes beside a liar, and is no part of a release:
//
//	LIAR_SLOT=2 LIAR_WITH=tamper,withhold go run ./cmd/tocsin/internal/liar dev --dir D
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/cli"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/sim"
	"github.com/tocsin/tocsin/sim/fault"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	lied, err := lie(ctx, os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "liar:", err)
		os.Exit(1)
	}
	if !lied {
		os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
}

// lie runs the broker if the command line starts the one in the chosen slot.
func lie(ctx context.Context, args []string) (bool, error) {
	slot, err := strconv.Atoi(os.Getenv("LIAR_SLOT"))
	if err != nil {
		return false, fmt.Errorf("LIAR_SLOT must be a slot: %w", err)
	}
	var behaviours []fault.Behaviour
	for name := range strings.SplitSeq(os.Getenv("LIAR_WITH"), ",") {
		build := fault.Builtin()[name]
		if build == nil {
			return false, fmt.Errorf("LIAR_WITH: %q is not a behaviour", name)
		}
		behaviours = append(behaviours, build())
	}
	if len(args) == 0 || args[0] != "node" {
		return false, nil
	}
	flags := flag.NewFlagSet("node", flag.ExitOnError)
	configPath, dir := flags.String("config", "", ""), flags.String("dir", "", "")
	if err := flags.Parse(args[1:]); err != nil {
		return false, err
	}
	broker, err := node.LoadBrokerConfig(*configPath)
	if err != nil || int(broker.Slot) != slot {
		return false, err
	}
	config := node.Config{Broker: broker, Dir: *dir, Gossip: []string{os.Args[0], "gossip"}, Logger: slog.New(slog.NewJSONHandler(os.Stderr, nil))}
	return true, sim.RunFaultyBroker(ctx, config, behaviours...)
}
