package client

import "fmt"

// A NoticeKind says what a [Notice] is about.
type NoticeKind string

const (
	// Stale means that no quorum has vouched lately: silence no longer shows that nothing happened.
	Stale NoticeKind = "stale"
	// Fresh ends a Stale.
	Fresh NoticeKind = "fresh"
	// Lied means that f+1 brokers contradict the one in the notice's slot. Nothing false was delivered.
	Lied NoticeKind = "lied"
	// Lagged means that the source fell behind the others and was swapped. It may be merely slow.
	Lagged NoticeKind = "lagged"
)

// A Notice is news about a subscription's feed. The subscription goes on after each.
type Notice struct {
	Kind NoticeKind `json:"notice"`
	// Slot, Instance and Epoch name the broker that lied or lagged.
	Slot     int    `json:"slot,omitempty"`
	Instance string `json:"instance,omitempty"`
	Epoch    uint64 `json:"epoch,omitempty"`
	Detail   string `json:"detail,omitempty"`
}

func (n Notice) String() string {
	switch n.Kind {
	case Lied:
		return fmt.Sprintf("slot %d lied (instance %s, epoch %d): %s", n.Slot, n.Instance, n.Epoch, n.Detail)
	case Lagged:
		return fmt.Sprintf("slot %d lagged (instance %s, epoch %d): %s", n.Slot, n.Instance, n.Epoch, n.Detail)
	case Stale:
		return "the feed is stale: " + n.Detail
	default:
		return "the feed is fresh again"
	}
}
