// Command distant is tocsin, except that a round trip between two brokers takes 20 ms. It is for
// measuring on a machine whose kernel cannot delay packets, and is no part of a release:
//
//	go run ./cmd/tocsin/internal/distant dev --dir D
package main

import (
	"context"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/cli"
	"github.com/tocsin/tocsin/node"
)

func main() {
	cli.Main(func(ctx context.Context, config node.Config) error {
		config.Seams.Consensus.DialOptions = []grpc.DialOption{grpc.WithContextDialer(dialFar)}
		return cli.RunBroker(ctx, config)
	})
}
