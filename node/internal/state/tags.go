package state

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/signing"
)

// tag hashes a kind and parts. The lengths keep ("ab", "c") apart from ("a", "bc").
func tag(kind byte, parts ...[]byte) consensus.Tag {
	message := append(make([]byte, 0, 128), kind)
	for _, part := range parts {
		message = append(binary.AppendUvarint(message, uint64(len(part))), part...)
	}
	hash := sha256.Sum256(message)
	return consensus.Tag(hash[:])
}

// requestsPerTag lets the requests of a stream that lie in one block share a key of the index.
const requestsPerTag = 32

// RequestTag finds the records of a request and its neighbours in its stream.
func RequestTag(request *signing.Request) consensus.Tag {
	return tag('r', request.Key[:], request.Stream[:], binary.AppendUvarint(nil, request.Body.Sequence/requestsPerTag))
}

// Records is a ledger with its index.
type Records interface {
	Header(index uint64) (*consensus.Entry, error)
	Next(tag consensus.Tag, from, to uint64) (uint64, error)
}

// FindRequest returns the record from `from` and before `to` that took a request's place in its stream, or `to`.
func FindRequest(records Records, request *signing.Request, from, to uint64) (uint64, error) {
	tag := RequestTag(request)
	index, err := records.Next(tag, from, to)
	if err != nil || index == to {
		return to, err
	}
	first, err := records.Header(index)
	if err != nil || first.Request.Body.Sequence > request.Body.Sequence {
		return to, err
	}
	// A stream's records have every number in turn, so the rest need only be counted.
	for sequence := first.Request.Body.Sequence; sequence < request.Body.Sequence && index < to && err == nil; sequence++ {
		index, err = records.Next(tag, index+1, to)
	}
	return index, err
}

// ChannelTag finds the records that added notifications to a channel.
func ChannelTag(channel string) consensus.Tag { return tag('c', []byte(channel)) }

// ServiceTag finds the records that hold notifications about a service, but for those under [MixedTag].
func ServiceTag(channel, service string) consensus.Tag {
	return tag('s', []byte(channel), []byte(service))
}

// MixedTag finds the batches of a channel whose services are not tagged one by one.
func MixedTag(channel string) consensus.Tag { return tag('m', []byte(channel)) }

// ActivityTag finds the acknowledgements and takeovers of the durable subscription that a record created.
func ActivityTag(origin uint64) consensus.Tag { return tag('a', binary.AppendUvarint(nil, origin)) }

// TakeoverTag finds the Subscribe that took a durable subscription from the one in a record.
func TakeoverTag(holder uint64) consensus.Tag { return tag('t', binary.AppendUvarint(nil, holder)) }

// CheckpointTag finds the checkpoints.
func CheckpointTag() consensus.Tag { return tag('k') }
