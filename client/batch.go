package client

import (
	"crypto/rand"
	"iter"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// A batch is one request, from its first notification to its verdict.
type batch struct {
	// body holds the action of a request that is no publish.
	body    *api.RequestBody
	channel string
	// items is a serialized api.Items, whose salts are filled in when it is signed.
	items []byte
	count int
	// full is set when nothing may be added.
	full bool

	request *signing.Request
	signed  time.Time
	// earlier holds its versions with less proof of work, any of which may be the one that is certified.
	earlier []*signing.Request
	// rejections holds each slot's latest.
	rejections map[int]rejection

	// The rest is set before done is closed: a record with its receipt, or a failure.
	done    chan struct{}
	record  *api.Record
	receipt *api.Receipt
	outcome Outcome
	err     error

	indexOnce sync.Once
	itemList  [][]byte
	tree      *signing.ItemTree
}

func (b *batch) finished() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// version returns the request, present or earlier, that has a hash, or nil.
func (b *batch) version(hash []byte) *signing.Request {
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

func (b *batch) fail(outcome Outcome, err error) {
	b.outcome, b.err = outcome, err
	close(b.done)
}

func itemSize(encoded []byte) int { return 1 + protowire.SizeBytes(signing.SaltSize+len(encoded)) }

func (b *batch) fits(encoded []byte, maxCount int) bool {
	return b.count < maxCount && len(b.items)+itemSize(encoded) <= signing.MaxItemsBytes
}

// add appends a serialized notification, with room for its salt.
func (b *batch) add(encoded []byte) {
	b.items = protowire.AppendVarint(protowire.AppendTag(b.items, 1, protowire.BytesType), uint64(signing.SaltSize+len(encoded)))
	b.items = append(append(b.items, make([]byte, signing.SaltSize)...), encoded...)
	b.count++
}

// describe returns the body that is to be signed. It draws all the salts with one call.
func (b *batch) describe() (*api.RequestBody, error) {
	if b.body != nil {
		return b.body, nil
	}
	salts := make([]byte, b.count*signing.SaltSize)
	rand.Read(salts)
	for item := range eachItem(b.items) {
		salts = salts[copy(item[:signing.SaltSize], salts):]
	}
	publish, err := signing.DescribeItems(b.channel, b.items)
	return &api.RequestBody{Action: &api.RequestBody_Publish{Publish: publish}}, err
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
