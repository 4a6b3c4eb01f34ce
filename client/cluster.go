package client

import "github.com/tocsin/tocsin/signing"

// Cluster returns what the client was made with. A cursor means something only there, so store its ID beside one.
func (c *Client) Cluster() *signing.Cluster { return c.cluster }
