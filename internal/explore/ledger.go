package explore

import (
	"encoding/binary"
	"fmt"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
)

// A ledger is a chain of blocks, named by the last. Equal ledgers are one value, so pointers can be compared.
type ledger struct {
	signing.Tree
	parent *ledger
	// view is that of the last record.
	view uint64
	// requests is all that the ledger has ordered.
	requests requests
	// signers holds the honest members that have witnessed it, and those that have committed to it.
	signers [2]slots
}

func hashOf(tree signing.Tree) uint64 { return binary.BigEndian.Uint64(tree.Root[:]) }

// extend returns a ledger with one more block. The flavour stands for whatever else the block holds.
func (w *world) extend(parent *ledger, view, records uint64, ordered requests, flavour uint64) *ledger {
	hash := mix(hashOf(parent.Tree), view, records, uint64(ordered), flavour)
	if w.ledgers[hash] == nil {
		l := &ledger{Tree: signing.Tree{Size: parent.Size + records}, parent: parent, view: view, requests: parent.requests | ordered}
		binary.BigEndian.PutUint64(l.Root[:], hash)
		w.ledgers[hash] = l
	}
	return w.ledgers[hash]
}

// firstOf returns the first ledger of a view.
func (w *world) firstOf(start agreement.Start) *ledger {
	return w.extend(w.find(start.Base), start.View, start.First-start.Base.Size, 0, 0)
}

func (w *world) find(tree signing.Tree) *ledger {
	l := w.ledgers[hashOf(tree)]
	if l == nil || l.Tree != tree {
		panic(fmt.Sprintf("a member names a ledger of size %d that never was", tree.Size))
	}
	return l
}

func (l *ledger) startsWith(prefix signing.Tree) bool {
	for l.Size > prefix.Size {
		l = l.parent
	}
	return l.Tree == prefix
}

func (l *ledger) agreesWith(other *ledger) bool {
	return l.startsWith(other.Tree) || other.startsWith(l.Tree)
}

// blockAfter returns the ledger that is one block on from prefix towards l, or nil.
func (l *ledger) blockAfter(prefix *ledger) *ledger {
	for ; l != nil && l.Size > prefix.Size; l = l.parent {
		if l.parent == prefix {
			return l
		}
	}
	return nil
}

func longer(a, b *ledger) *ledger {
	if b.Size > a.Size {
		return b
	}
	return a
}

// String gives the size, the view of the last record and a little of the root.
func (l *ledger) String() string { return fmt.Sprintf("%d/v%d/%x", l.Size, l.view, l.Root[:2]) }

const signatureBytes = 64

func (w *world) seal(slot int, s agreement.Statement) uint64 {
	return mix(w.seed, uint64(slot), uint64(s.Kind), s.Ledger.Size, hashOf(s.Ledger), s.View, s.First, s.Rank.View, s.Rank.Size, s.Reach,
		binary.BigEndian.Uint64(s.Successor[:]))
}

// sign makes any signature. Liars call it only for their own slots, and to copy what the judge has seen an honest member sign.
func (w *world) sign(slot int, s agreement.Statement) []byte {
	signature := make([]byte, signatureBytes)
	binary.BigEndian.PutUint64(signature, w.seal(slot, s))
	return signature
}

func (w *world) verify(slot int, s agreement.Statement, signature []byte) bool {
	return slot >= 1 && slot <= w.size && len(signature) == signatureBytes && binary.BigEndian.Uint64(signature) == w.seal(slot, s)
}

// signedByQuorum checks signatures as a client would.
func (w *world) signedByQuorum(s agreement.Statement, signatures []*api.SlotSignature) bool {
	var signers slots
	for _, signature := range signatures {
		if !w.verify(int(signature.Slot), s, signature.Signature) {
			return false
		}
		signers |= only(int(signature.Slot))
	}
	return signers.count() >= w.quorum
}
