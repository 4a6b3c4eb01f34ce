// Command tocsin is the broker, its refresher, its clients and its simulator.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
