package signing

import (
	"crypto/rand"
	"errors"

	"golang.org/x/mod/sumdb/tlog"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tocsin/tocsin/api"
)

// SaltSize is the number of random bytes before the notification in an item.
// They keep an audit path from revealing anything about neighbouring items.
const SaltSize = 16

// itemTag is field 1 with a length, the only field of api.Items and api.Outputs.
const itemTag = 1<<3 | byte(protowire.BytesType)

var errMalformedItems = errors.New("not a list of byte strings in field 1")

// AppendItem salts a serialized notification and appends it to a serialized api.Items.
func AppendItem(items, notification []byte) []byte {
	items = protowire.AppendVarint(append(items, itemTag), uint64(SaltSize+len(notification)))
	items = append(items, make([]byte, SaltSize)...)
	rand.Read(items[len(items)-SaltSize:])
	return append(items, notification...)
}

// NextItem splits the first element off a serialized api.Items or api.Outputs, without copying.
func NextItem(list []byte) (item, rest []byte, err error) {
	if len(list) == 0 || list[0] != itemTag {
		return nil, nil, errMalformedItems
	}
	item, n := protowire.ConsumeBytes(list[1:])
	if n < 0 {
		return nil, nil, errMalformedItems
	}
	return item[:len(item):len(item)], list[1+n:], nil
}

// HashItem returns the hash of a salted notification, as a leaf of its batch's tree.
func HashItem(item []byte) Hash { return tlog.RecordHash(item) }

// DescribeItems returns the action that publishes a serialized api.Items on a channel.
func DescribeItems(channel string, items []byte) (*api.Publish, error) {
	tree, err := treeOfItems(items, func(Hash) {})
	if err != nil {
		return nil, err
	}
	return &api.Publish{Channel: channel, Count: uint32(tree.Size), Root: tree.Root[:]}, nil
}

func treeOfItems(items []byte, leaf func(Hash)) (Tree, error) {
	var builder rootBuilder
	for len(items) > 0 {
		item, rest, err := NextItem(items)
		switch {
		case err != nil:
			return Tree{}, err
		case len(item) < SaltSize:
			return Tree{}, errors.New("an item is shorter than its salt")
		case len(items)-len(rest) != 1+protowire.SizeBytes(len(item)):
			// The root does not cover lengths, so a padded one would give one batch two sizes.
			return Tree{}, errors.New("an item's length is not in its shortest form")
		case builder.size == MaxItems:
			return Tree{}, errors.New("too many items")
		}
		hash := HashItem(item)
		builder.add(hash)
		leaf(hash)
		items = rest
	}
	return builder.tree(), nil
}
