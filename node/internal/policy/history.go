package policy

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// A Position is the place of one item in the ledger. A record without items is at item 0.
type Position struct {
	Record uint64
	Item   uint32
}

// never lies after every position.
var never = Position{math.MaxUint64, math.MaxUint32}

// Next returns the position just after p.
func (p Position) Next() Position { return Position{p.Record, p.Item + 1} }

// Before reports whether p comes first.
func (p Position) Before(other Position) bool {
	return cmp.Or(cmp.Compare(p.Record, other.Record), cmp.Compare(p.Item, other.Item)) < 0
}

func earlier(a, b Position) Position {
	if a.Before(b) {
		return a
	}
	return b
}

func later(a, b Position) Position {
	if a.Before(b) {
		return b
	}
	return a
}

// A history is a value that changes along the ledger. Before its first change it is zero.
type history[T any] []change[T]

type change[T any] struct {
	At    Position
	Value T
}

// through counts the changes at or before a position.
func (h history[T]) through(at Position) int {
	return sort.Search(len(h), func(i int) bool { return at.Before(h[i].At) })
}

// at returns the value just after a position, and where it next changes.
func (h history[T]) at(at Position) (value T, until Position) {
	n := h.through(at)
	if n > 0 {
		value = h[n-1].Value
	}
	if n < len(h) {
		return value, h[n].At
	}
	return value, never
}

func (h history[T]) latest() (value T) {
	if len(h) > 0 {
		value = h[len(h)-1].Value
	}
	return value
}

// from drops the changes that no position from a record on can see.
func (h history[T]) from(record uint64) history[T] {
	before := sort.Search(len(h), func(i int) bool { return h[i].At.Record >= record })
	return slices.Delete(h, 0, max(before-1, 0))
}
