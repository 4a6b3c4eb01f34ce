package signing

import (
	"crypto/sha256"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// maxTreeSize keeps tree arithmetic far from overflow.
const maxTreeSize = 1 << 56

// A Hash is a SHA-256 digest.
type Hash = tlog.Hash

var emptyRoot Hash = sha256.Sum256(nil)

// A Tree identifies an RFC 6962 Merkle tree: a ledger, or a batch of items.
type Tree struct {
	Size uint64
	Root Hash
}

// Includes reports whether path proves that leaf is at index in the tree.
func (t Tree) Includes(index uint64, leaf []byte, path [][]byte) bool {
	proof, ok := decodeHashes(path)
	return ok && t.Size <= maxTreeSize && index < t.Size &&
		tlog.CheckRecord(proof, int64(t.Size), t.Root, int64(index), tlog.RecordHash(leaf)) == nil
}

// Extends reports whether proof shows that prefix, which is not empty, is a prefix of the tree.
func (t Tree) Extends(prefix Tree, proof [][]byte) bool {
	hashes, ok := decodeHashes(proof)
	return ok && t.Size <= maxTreeSize && prefix.Size <= t.Size &&
		tlog.CheckTree(hashes, int64(t.Size), t.Root, int64(prefix.Size), prefix.Root) == nil
}

func decodeHashes(raw [][]byte) ([]Hash, bool) {
	if len(raw) > 128 {
		return nil, false
	}
	hashes := make([]Hash, len(raw))
	for i, hash := range raw {
		if len(hash) != len(Hash{}) {
			return nil, false
		}
		hashes[i] = Hash(hash)
	}
	return hashes, true
}

// A rootBuilder computes a root from leaves in order, without allocating.
type rootBuilder struct {
	size     uint64
	subtrees [64]Hash
}

func (b *rootBuilder) add(hash Hash) {
	level := 0
	for ; b.size>>level&1 == 1; level++ {
		hash = tlog.NodeHash(b.subtrees[level], hash)
	}
	b.subtrees[level] = hash
	b.size++
}

func (b *rootBuilder) tree() Tree {
	if b.size == 0 {
		return Tree{0, emptyRoot}
	}
	lowest := bits.TrailingZeros64(b.size)
	root := b.subtrees[lowest]
	for level := lowest + 1; b.size>>level != 0; level++ {
		if b.size>>level&1 == 1 {
			root = tlog.NodeHash(b.subtrees[level], root)
		}
	}
	return Tree{b.size, root}
}

// An ItemTree gives the audit paths of a batch's items.
type ItemTree struct {
	// levels[0] holds the leaf hashes. A node without a sibling rises unchanged.
	levels [][]Hash
}

// NewItemTree hashes the items of one batch.
func NewItemTree(items [][]byte) *ItemTree {
	level := make([]Hash, len(items))
	for i, item := range items {
		level[i] = HashItem(item)
	}
	tree := new(ItemTree)
	for len(level) > 1 {
		tree.levels = append(tree.levels, level)
		above := make([]Hash, 0, (len(level)+1)/2)
		for i := 0; i+1 < len(level); i += 2 {
			above = append(above, tlog.NodeHash(level[i], level[i+1]))
		}
		if len(level)%2 == 1 {
			above = append(above, level[len(level)-1])
		}
		level = above
	}
	return tree
}

// Path returns the audit path of the item at index.
func (t *ItemTree) Path(index int) [][]byte {
	var path [][]byte
	for _, level := range t.levels {
		if sibling := index ^ 1; sibling < len(level) {
			path = append(path, level[sibling][:])
		}
		index /= 2
	}
	return path
}
