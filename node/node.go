package node

import (
	"context"
	"errors"
	"io"

	"github.com/tocsin/tocsin/consensus"
)

var errPending = errors.New("node: the broker is not built yet")

// A Node is a running broker.
type Node struct{}

// Start recovers the broker in config.Dir, or makes an empty one, and returns once its
// peer port is open. The public port opens when a roster lists the broker.
func Start(Config) (*Node, error) { return nil, errPending }

// View returns where the broker's replica stands.
func (n *Node) View() *consensus.View { return nil }

// Wait returns once the broker has stopped: nil after [Node.Close], and otherwise the cause.
func (n *Node) Wait() error { return errPending }

// Close stops the broker and waits for it. It may be called more than once.
func (n *Node) Close() error { return errPending }

// RunGossip is the main function of the child process that [Config.Gossip] starts.
// It returns when its parent closes stdin or ends.
func RunGossip(_ context.Context, _ io.Reader, _ io.Writer) error { return errPending }
