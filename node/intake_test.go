package node_test

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
)

func TestUnfinishedMessagesCloseTheirConnectionAndNoOther(t *testing.T) {
	c := start(t, "", nil)
	c.StopRefresher()
	reader := c.subscribe(c.Client(nil), client.Query{Service: "maps", Source: 1})
	bystander, err := api.NewBrokerClient(c.dial(1)).Pipeline(c.ctx)
	c.check(err)

	conn, err := tls.Dial("tcp", c.File.Slots[0], &tls.Config{RootCAs: c.File.CertPool(), ServerName: signing.ServerName, NextProtos: []string{"h2"}})
	c.check(err)
	defer conn.Close()
	_, err = io.WriteString(conn, http2.ClientPreface)
	c.check(err)
	framer := http2.NewFramer(conn, conn)
	c.check(framer.WriteSettings())
	var headers bytes.Buffer
	for field := range slices.Chunk([]string{
		":method", "POST", ":scheme", "https", ":authority", signing.ServerName, ":path", api.Broker_Submit_FullMethodName, "content-type", "application/grpc",
	}, 2) {
		c.check(hpack.NewEncoder(&headers).WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true}))
	}
	beginning := make([]byte, 1<<20)
	binary.BigEndian.PutUint32(beginning[1:], 4<<20)
	stream := uint32(1)
	// A failed write shows in the answer to the ping.
	survives := func(mebibytes int) bool {
		for ; mebibytes > 0; mebibytes, stream = mebibytes-1, stream+2 {
			_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: headers.Bytes(), EndHeaders: true})
			for frame := range slices.Chunk(beginning, 16<<10) {
				_ = framer.WriteData(stream, false, frame)
			}
		}
		_ = framer.WritePing(false, [8]byte{})
		for {
			if frame, err := framer.ReadFrame(); err != nil || frame.Header().Type == http2.FramePing {
				return err == nil
			}
		}
	}
	if !survives(120) {
		t.Fatal("the connection was closed within its limit")
	}
	if survives(10) {
		t.Fatal("the connection holds 130 MiB of unfinished messages")
	}

	c.check(bystander.Send(&api.Requests{Requests: []*api.Request{{}}}))
	_, err = bystander.Recv()
	c.check(err)
	c.publish(note("", "maps", 1))
	c.expect(reader, 1)
}

func TestOnePipelineCarriesMoreThanAConnectionMayHold(t *testing.T) {
	c := start(t, "", nil)
	c.StopRefresher()
	pipeline, err := api.NewBrokerClient(c.dial(1)).Pipeline(c.ctx)
	c.check(err)
	for range 160 {
		c.check(pipeline.Send(&api.Requests{Requests: []*api.Request{{Items: make([]byte, 1<<20)}}}))
		_, err := pipeline.Recv()
		c.check(err)
	}
}
