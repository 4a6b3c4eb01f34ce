package main

import (
	"bytes"
	"context"
	"net"
	"time"
)

const (
	oneWay = 10 * time.Millisecond
	// readsInFlight is far more than a link holds in oneWay, so only the delay limits it.
	readsInFlight = 4096
)

func dialFar(ctx context.Context, address string) (net.Conn, error) {
	far, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	near, link := net.Pipe()
	go carry(link, far)
	go carry(far, link)
	return near, nil
}

// carry copies bytes late, and closes `to` after the last of them.
func carry(from, to net.Conn) {
	type arrival struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan arrival, readsInFlight)
	go func() {
		defer close(underWay)
		for buffer := make([]byte, 256<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			underWay <- arrival{bytes.Clone(buffer[:n]), time.Now().Add(oneWay)}
		}
	}()
	defer to.Close()
	for next := range underWay {
		time.Sleep(time.Until(next.due))
		if _, err := to.Write(next.data); err != nil {
			from.Close()
		}
	}
}
