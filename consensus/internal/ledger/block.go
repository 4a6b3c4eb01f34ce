package ledger

import (
	"errors"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/signing"
)

// MaxBlockRequests bounds the requests in one block.
const MaxBlockRequests = 1024

// A Block is one committed Raft entry, with the requests that verified.
type Block struct {
	RaftIndex uint64
	Time      int64
	Requests  []Placed
	// Size is that of the entry, with whatever did not verify.
	Size int
}

// A Placed request knows where in the Raft log its items already lie.
type Placed struct {
	*signing.Request
	ItemsAt store.Place
}

// EncodeBlock returns a serialized peerapi.Block.
func EncodeBlock(at time.Time, requests []*signing.Request) ([]byte, error) {
	block := &peerapi.Block{Time: at.UnixNano()}
	for _, request := range requests {
		block.Requests = append(block.Requests, request.Wire)
	}
	return proto.Marshal(block)
}

var errMalformedBlock = errors.New("the block is malformed")

// DecodeBlock reads a block without copying its requests. If the caller made the block itself, own holds
// the verified requests that it was made from. Otherwise they are verified here, and those that fail are left out.
// The block is always usable, and the same on every broker; the error is evidence against its leader.
func DecodeBlock(index uint64, entry store.LogEntry, cluster signing.ClusterID, generation uint64, own []*signing.Request) (Block, error) {
	block := Block{RaftIndex: index, Size: len(entry.Block)}
	var requests []*signing.Request
	var places []store.Place
	var flaw error
	count := 0
	ok := eachField(entry.Block, func(field protowire.Number, number uint64, data []byte, start int) bool {
		if field == 1 {
			block.Time = int64(number)
			return data == nil
		}
		wire, itemsStart := new(api.Request), 0
		count++
		if field != 2 || data == nil || count > MaxBlockRequests || !decodeRequest(data, wire, &itemsStart) {
			return false
		}
		request, err := parseRequest(wire, own, count-1)
		if err != nil {
			flaw = err
		} else {
			requests, places = append(requests, request), append(places, entry.Place.Plus(start+itemsStart))
		}
		return true
	})
	if !ok {
		return Block{RaftIndex: index, Size: len(entry.Block)}, errMalformedBlock
	}
	verdicts := make([]error, len(requests))
	if own == nil {
		verdicts = signing.VerifyRequests(requests, cluster, generation)
	}
	for i, verdict := range verdicts {
		if verdict != nil {
			flaw = verdict
		} else {
			block.Requests = append(block.Requests, Placed{requests[i], places[i]})
		}
	}
	return block, flaw
}

func parseRequest(wire *api.Request, own []*signing.Request, place int) (*signing.Request, error) {
	if own == nil {
		return signing.ParseRequest(wire)
	}
	// Pointing into the block lets the bytes that came from the client be freed.
	request := *own[place]
	request.Wire = wire
	return &request, nil
}

func decodeRequest(encoded []byte, wire *api.Request, itemsStart *int) bool {
	return eachField(encoded, func(field protowire.Number, _ uint64, data []byte, start int) bool {
		switch field {
		case 1:
			wire.Body = data
		case 2:
			wire.Signature = data
		case 3:
			wire.Items, *itemsStart = data, start
		default:
			return false
		}
		return data != nil
	})
}

// eachField visits varint fields with their number, and byte fields with their data and where it starts.
func eachField(encoded []byte, visit func(field protowire.Number, number uint64, data []byte, start int) bool) bool {
	for at := 0; at < len(encoded); {
		field, wireType, n := protowire.ConsumeTag(encoded[at:])
		if n < 0 {
			return false
		}
		at += n
		var number uint64
		var data []byte
		switch wireType {
		case protowire.VarintType:
			number, n = protowire.ConsumeVarint(encoded[at:])
		case protowire.BytesType:
			data, n = protowire.ConsumeBytes(encoded[at:])
		default:
			return false
		}
		if at += n; n < 0 || !visit(field, number, data[:len(data):len(data)], at-len(data)) {
			return false
		}
	}
	return true
}
