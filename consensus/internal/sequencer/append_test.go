package sequencer

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/wire"
)

func TestTheLargestHonestAppendIsDecoded(t *testing.T) {
	call := &peerapi.AppendRequest{RosterHash: make([]byte, 32), View: 1, Term: 2, CommitIndex: 1, PreviousIndex: 1, PreviousTerm: 1, RestingAt: 1}
	for range maxAppendEntries {
		call.Entries = append(call.Entries, &peerapi.LogEntry{Term: 2, Block: make([]byte, maxAppendBytes/maxAppendEntries)})
	}
	encoded, err := proto.Marshal(call)
	if err == nil {
		err = wire.Decode(encoded, new(peerapi.AppendRequest))
	}
	if err != nil {
		t.Error(err)
	}
}
