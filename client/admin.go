package client

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
)

// Administer sends an admin command, filling in its cluster and generation, and waits for the verdict.
func (c *Client) Administer(ctx context.Context, command *api.Command) (Result, error) {
	encoded, err := c.encodeCommand(ctx, command)
	if err != nil {
		return Result{Outcome: Unsent}, err
	}
	return c.sendAdmin(ctx, &api.Admin{Command: encoded})
}

func (c *Client) sendAdmin(ctx context.Context, admin *api.Admin) (Result, error) {
	return c.request(ctx, &api.RequestBody{Action: &api.RequestBody_Admin{Admin: admin}})
}

func (c *Client) encodeCommand(ctx context.Context, command *api.Command) ([]byte, error) {
	if command.GetAction() == nil {
		return nil, failure(ErrInvalid, "the command has no action")
	}
	bounded, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	found, ok := c.surveyUntil(bounded, (*survey).hasQuorum)
	if !ok {
		return nil, c.unavailable(ctx, "", found.trouble())
	}
	command = proto.CloneOf(command)
	command.Cluster, command.Generation = c.cluster.ID[:], found.roster.Delegation.Generation
	return marshal(command)
}

// marshal fails only for text that is not UTF-8.
func marshal(message proto.Message) ([]byte, error) {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return nil, failure(ErrInvalid, "%v", err)
	}
	return encoded, nil
}
