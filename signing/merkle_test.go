package signing

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/tocsin/tocsin/api"
)

func leaves(count int) (all [][]byte) {
	for i := range count {
		all = append(all, fmt.Appendf(nil, "a leaf, as long as a salt: %d", i))
	}
	return all
}

// damaged returns a proof with each hash changed, cut short or left out in turn, and with one too many.
func damaged(proof [][]byte) [][][]byte {
	all := [][][]byte{append(slices.Clone(proof), sum())}
	for i, hash := range proof {
		for _, instead := range [][][]byte{{flipped(hash, i)}, {hash[1:]}, nil} {
			all = append(all, slices.Concat(proof[:i], instead, proof[i+1:]))
		}
	}
	return all
}

func TestAuditPathsProveOneLeafInOnePlace(t *testing.T) {
	for size := 1; size <= 33; size++ {
		items := leaves(size)
		tree, paths := Tree{uint64(size), Hash(naiveRoot(items))}, NewItemTree(items)
		if publish := must(DescribeItems("pub", encoded(&api.Items{Items: items}))); Hash(publish.Root) != tree.Root {
			t.Fatalf("the root of %d is not RFC 6962's", size)
		}
		for i, item := range items {
			index, path := uint64(i), paths.Path(i)
			if !tree.Includes(index, item, path) {
				t.Fatalf("leaf %d of %d has no proof", i, size)
			}
			if tree.Includes(index+1, item, path) || tree.Includes(index-1, item, path) || tree.Includes(index, flipped(item, 0), path) {
				t.Errorf("the path of leaf %d of %d proves another", i, size)
			}
			if slices.ContainsFunc(damaged(path), func(bad [][]byte) bool { return tree.Includes(index, item, bad) }) {
				t.Errorf("a damaged path proves leaf %d of %d", i, size)
			}
		}
	}
}

func TestConsistencyProofsProveOnePrefix(t *testing.T) {
	var stored []Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	records := leaves(18)
	for last, record := range records {
		stored = append(stored, must(tlog.StoredHashes(int64(last), record, reader))...)
		tree := Tree{uint64(last + 1), Hash(naiveRoot(records[:last+1]))}
		for size := 1; size <= last+1; size++ {
			prefix := Tree{uint64(size), Hash(naiveRoot(records[:size]))}
			var proof [][]byte
			for _, hash := range must(tlog.ProveTree(int64(tree.Size), int64(size), reader)) {
				proof = append(proof, hash[:])
			}
			if !tree.Extends(prefix, proof) || tree.Extends(Tree{prefix.Size, Hash(sum())}, proof) || size <= last && prefix.Extends(tree, proof) {
				t.Fatalf("%d of %d is misjudged", size, tree.Size)
			}
			if slices.ContainsFunc(damaged(proof), func(bad [][]byte) bool { return tree.Extends(prefix, bad) }) {
				t.Errorf("a damaged proof links %d to %d", size, tree.Size)
			}
		}
	}
}
