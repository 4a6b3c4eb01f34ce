// Command liar is tocsin, except that whichever broker fills one slot misbehaves from its start.
// It is for measuring a cluster of real processes beside a liar, and is no part of a release:
//
//	LIAR_SLOT=2 LIAR_WITH=tamper,withhold go run ./cmd/tocsin/internal/liar dev --dir D
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/cli"
	"github.com/tocsin/tocsin/node"
	"github.com/tocsin/tocsin/sim"
	"github.com/tocsin/tocsin/sim/fault"
)

func main() {
	// A broker's gossip process is not given the environment.
	if len(os.Args) > 1 && os.Args[1] == "gossip" {
		cli.Main(cli.RunBroker)
	}
	slot, behaviours, err := chosenLiar()
	if err != nil {
		fmt.Fprintln(os.Stderr, "liar:", err)
		os.Exit(1)
	}
	cli.Main(func(ctx context.Context, config node.Config) error {
		if int(config.Broker.Slot) == slot {
			return sim.RunFaultyBroker(ctx, config, behaviours...)
		}
		return cli.RunBroker(ctx, config)
	})
}

func chosenLiar() (slot int, behaviours []fault.Behaviour, err error) {
	if slot, err = strconv.Atoi(os.Getenv("LIAR_SLOT")); err != nil {
		return 0, nil, fmt.Errorf("LIAR_SLOT must be a slot: %w", err)
	}
	for name := range strings.SplitSeq(os.Getenv("LIAR_WITH"), ",") {
		build := fault.Builtin()[name]
		if build == nil {
			return 0, nil, fmt.Errorf("LIAR_WITH: %q is not a behaviour", name)
		}
		behaviours = append(behaviours, build())
	}
	return slot, behaviours, nil
}
