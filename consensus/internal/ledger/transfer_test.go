package ledger

import (
	"testing"

	"github.com/tocsin/tocsin/api/peerapi"
)

func TestAChunkMustBeFullOrReachTheTarget(t *testing.T) {
	one := func(size int) *peerapi.Chunk {
		return &peerapi.Chunk{Entries: []*peerapi.Entry{{Record: []byte{1}, Items: make([]byte, size)}}}
	}
	if !Stinted(one(10), 5, 7) || Stinted(one(10), 5, 6) || Stinted(one(chunkBytes), 5, 7) {
		t.Fatal("only a small chunk that stops short is stinted")
	}
}
