package consensus

import (
	"io"
	"math"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/ledger"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/signing"
)

// EpochStarts returns, by the index of each roster's record, the ledger just before it. It reads the whole file.
func (a *Archive) EpochStarts() (map[uint64]signing.Tree, error) {
	in, err := readArchiveHead(a.cluster, io.NewSectionReader(a.file, 0, math.MaxInt64))
	if err != nil {
		return nil, err
	}
	starts := map[uint64]signing.Tree{}
	projection, _ := store.Project(in.floor, in.opening.GetFrontier())
	for index := a.Floor; index < a.Ledger.Size; {
		chunk := new(peerapi.Chunk)
		if err := in.next(chunk); err != nil {
			return nil, err
		}
		for _, stored := range chunk.Entries {
			entry, err := ledger.Parse(a.cluster, index, stored.Record, nil)
			if err != nil {
				return nil, err
			}
			if entry.Roster != nil {
				starts[index] = projection.Tree()
			}
			projection.Add(stored.Record)
			index++
		}
	}
	return starts, nil
}
