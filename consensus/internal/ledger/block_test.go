package ledger

import (
	"bytes"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func sampleBlock(t testing.TB, alter func(*api.Request)) []byte {
	var requests []*signing.Request
	for sequence := range uint64(5) {
		items := signing.AppendItem(nil, []byte("text"))
		publish, _ := signing.DescribeItems("pub", items)
		request, err := signing.SignRequest(signing.KeyFromSeed([32]byte{}), &api.RequestBody{
			Cluster: make([]byte, 16), Generation: 1, Stream: make([]byte, 16), Sequence: sequence + 1, Action: &api.RequestBody_Publish{Publish: publish},
		}, items, 0)
		testkit.Check(t, err)
		requests = append(requests, request)
	}
	alter(requests[2].Wire)
	block, err := EncodeBlock(time.Unix(0, 7), requests)
	testkit.Check(t, err)
	return block
}

func TestARequestThatALeaderAlteredIsLeftOut(t *testing.T) {
	for name, alter := range map[string]func(*api.Request){
		"signature": func(r *api.Request) { r.Signature[3]++ },
		"items":     func(r *api.Request) { r.Items[len(r.Items)-1]++ },
		"body":      func(r *api.Request) { r.Body = r.Body[:9] },
	} {
		block, flaw := DecodeBlock(2, store.LogEntry{Block: sampleBlock(t, alter)}, signing.ClusterID{}, 1, nil)
		if flaw == nil || len(block.Requests) != 4 || block.Requests[2].Body.Sequence != 4 || block.Time != 7 {
			t.Errorf("with altered %s the block has %d requests and the flaw %v", name, len(block.Requests), flaw)
		}
	}
}

func FuzzDecodeBlock(f *testing.F) {
	f.Add(sampleBlock(f, func(*api.Request) {}))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		block, flaw := DecodeBlock(2, store.LogEntry{Block: encoded}, signing.ClusterID{}, 1, nil)
		if flaw != nil {
			return
		}
		var reference peerapi.Block
		if err := proto.Unmarshal(encoded, &reference); err != nil || len(reference.Requests) != len(block.Requests) || reference.Time != block.Time {
			t.Fatalf("protobuf reads %v (%v)", &reference, err)
		}
		for i, request := range block.Requests {
			if !bytes.Equal(request.Wire.Body, reference.Requests[i].Body) || !bytes.Equal(request.Wire.Items, reference.Requests[i].Items) {
				t.Fatalf("request %d differs from protobuf's", i)
			}
		}
	})
}
