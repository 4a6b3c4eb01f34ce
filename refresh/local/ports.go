package local

import (
	"fmt"
	"net"
	"strconv"
)

const (
	// portsEach are for peers, gossip and metrics, in that order.
	portsEach = 3
	portRange = 90
)

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// freePorts returns the first of three ports that no instance has been given and no other program uses.
func (c *Cloud) freePorts() (int, error) {
	names, err := c.instances()
	if err != nil {
		return 0, err
	}
	given := map[int]bool{}
	for _, name := range names {
		if server, err := c.read(name); err == nil && !server.Quarantined {
			given[server.Port] = true
		}
	}
	for port := c.config.Port; port < c.config.Port+portRange; port += portsEach {
		if !given[port] && unused(port) && unused(port+1) && unused(port+2) {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no %d ports in a row are free from %d to %d", portsEach, c.config.Port, c.config.Port+portRange-1)
}

func unused(port int) bool {
	listener, err := net.Listen("tcp", loopback(port))
	return err == nil && listener.Close() == nil
}
