// Command distant is tocsin, except that a round trip between two brokers takes 20 ms. It is for
// measuring on a machine whose kernel cannot delay packets, and is no part of a release:
//
//	go run ./cmd/tocsin/internal/distant dev --dir D
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/cli"
	"github.com/tocsin/tocsin/node"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if len(os.Args) < 2 || os.Args[1] != "node" {
		os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	if err := runBroker(ctx, os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "distant:", err)
		os.Exit(1)
	}
}

func runBroker(ctx context.Context, args []string) (err error) {
	config := node.Config{Gossip: []string{os.Args[0], "gossip"}, Logger: slog.New(slog.NewJSONHandler(os.Stderr, nil))}
	config.Seams.Consensus.DialOptions = []grpc.DialOption{grpc.WithContextDialer(dialFar)}
	flags := flag.NewFlagSet("node", flag.ExitOnError)
	configPath := flags.String("config", "", "")
	flags.StringVar(&config.Dir, "dir", "", "")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if config.Broker, err = node.LoadBrokerConfig(*configPath); err != nil {
		return err
	}
	running, err := node.Start(config)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { running.Close() })
	return running.Wait()
}
