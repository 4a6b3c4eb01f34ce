package sending

import (
	"crypto/rand"
	"iter"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

// An Outcome is how a batch ended without a record. Package client explains each.
type Outcome string

// The outcomes without a record.
const (
	Conflict Outcome = "conflict"
	Rejected Outcome = "rejected"
	Unknown  Outcome = "unknown"
	Unsent   Outcome = "unsent"
)

// A Batch is one request, from its first notification to its verdict.
type Batch struct {
	// body holds the action of a request that is no publish.
	body    *api.RequestBody
	Channel string
	// items is a serialized api.Items, whose salts are filled in when it is signed.
	items []byte
	Count int
	// full is set when nothing may be added.
	full bool
	// packed is set if its notifications are separate calls.
	packed bool

	request *signing.Request
	signed  time.Time
	// turn is when the requests that were ahead of it then should be through.
	turn time.Time
	// copied is set if a follower is to get it too.
	copied bool
	// earlier holds its versions with less proof of work, any of which may be the one that is certified.
	earlier []*signing.Request
	// rejections holds each slot's latest.
	rejections map[int]rejection

	// The rest is set before done is closed: a record with its receipt, or a failure.
	done    chan struct{}
	Record  *api.Record
	Receipt *api.Receipt
	Outcome Outcome
	Err     error

	indexOnce sync.Once
	itemList  [][]byte
	tree      *signing.ItemTree

	encodeOnce     sync.Once
	encodedReceipt []byte
	encodeErr      error
}

// NewBatch returns a batch that only its maker adds to.
func NewBatch(channel string) *Batch {
	return &Batch{Channel: channel, full: true, done: make(chan struct{})}
}

// Done is closed when the batch has ended.
func (b *Batch) Done() <-chan struct{} { return b.done }

// Item returns one salted notification of a certified batch, and its path to the root that was signed.
func (b *Batch) Item(index int) (item []byte, path [][]byte) {
	b.indexOnce.Do(func() {
		b.itemList = slices.Collect(eachItem(b.items))
		b.tree = signing.NewItemTree(b.itemList)
	})
	return b.itemList[index], b.tree.Path(index)
}

// EncodedReceipt returns the serialized receipt of a certified batch. All its notifications share the bytes.
func (b *Batch) EncodedReceipt() ([]byte, error) {
	b.encodeOnce.Do(func() { b.encodedReceipt, b.encodeErr = proto.Marshal(b.Receipt) })
	return b.encodedReceipt, b.encodeErr
}

// Finished reports whether the batch has ended.
func (b *Batch) Finished() bool { return wait.Closed(b.done) }

// version returns the request, present or earlier, that has a hash, or nil.
func (b *Batch) version(hash []byte) *signing.Request {
	if string(b.request.Hash[:]) == string(hash) {
		return b.request
	}
	for _, request := range b.earlier {
		if string(request.Hash[:]) == string(hash) {
			return request
		}
	}
	return nil
}

func (b *Batch) fail(outcome Outcome, err error) {
	b.Outcome, b.Err = outcome, err
	close(b.done)
}

func itemSize(encoded []byte) int { return 1 + protowire.SizeBytes(signing.SaltSize+len(encoded)) }

// Fits reports whether there is room for a serialized notification.
func (b *Batch) Fits(encoded []byte, maxCount int) bool {
	return b.Count < maxCount && len(b.items)+itemSize(encoded) <= signing.MaxItemsBytes
}

// Add appends a serialized notification, with room for its salt.
func (b *Batch) Add(encoded []byte) {
	b.items = protowire.AppendVarint(protowire.AppendTag(b.items, 1, protowire.BytesType), uint64(signing.SaltSize+len(encoded)))
	b.items = append(append(b.items, make([]byte, signing.SaltSize)...), encoded...)
	b.Count++
}

// describe returns the body that is to be signed. It draws all the salts with one call.
func (b *Batch) describe() (*api.RequestBody, error) {
	if b.body != nil {
		return b.body, nil
	}
	salts := make([]byte, b.Count*signing.SaltSize)
	rand.Read(salts)
	for item := range eachItem(b.items) {
		salts = salts[copy(item[:signing.SaltSize], salts):]
	}
	publish, err := signing.DescribeItems(b.Channel, b.items)
	if err != nil {
		return nil, err
	}
	publish.Packed = b.packed && b.Count > 1
	return &api.RequestBody{Action: &api.RequestBody_Publish{Publish: publish}}, nil
}

// eachItem yields the items of a list that this package wrote.
func eachItem(items []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(items) > 0 {
			item, rest, err := signing.NextItem(items)
			if err != nil || !yield(item) {
				return
			}
			items = rest
		}
	}
}
