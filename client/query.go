package client

import (
	"strings"
	"time"

	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/signing/notification"
)

// A Query selects notifications of one channel. Empty fields select everything.
type Query struct {
	// Channel is [DefaultChannel] if empty.
	Channel                string
	Service, Type, Subtype string
	// Attributes must all be equal, or be an item of the list of that name. A policy sees them as req.
	Attributes map[string]Value
	// Where is a CEL condition.
	Where string
	// Publishers are the names of the only principals to hear from.
	Publishers []string
	// During and NotDuring name a fluent of the policy.
	During, NotDuring string
	// From is now by default, and To is never.
	From, To Position
	// Interval asks for at most one notification per service, type and subtype in each such span.
	Interval time.Duration
	// Proofs makes the client check each publisher's own signature too: see [Delivery.SignedBy].
	Proofs bool
	// Name makes the subscription durable: the cluster keeps the cursor that [Subscription.Ack]
	// last gave it, and From counts only when the name is new.
	Name string
	// IdleExpiry deletes a durable subscription that has not been used for so long. Zero is the cluster's default.
	// With less than 30 s, a faulty leader can make it expire under its reader.
	IdleExpiry time.Duration
	// MaxStale ends the subscription with [ErrUnavailable] when the feed has been stale for so long. Zero never does.
	MaxStale time.Duration
	// Source is the slot to fetch notifications from first, such as the nearest. Zero picks one at random.
	Source int
	// OnNotice hears about the health of the feed. It is called from another goroutine, one call
	// at a time, and must neither block nor close the subscription.
	OnNotice func(Notice)
}

// ParseTopic reads the dotted form channel.service.type.subtype, in which a last part of "*", or none
// after the type, selects everything below. A service may hold dots, so the type must be a built-in one.
func ParseTopic(topic string) (Query, error) {
	body, wildcard := strings.CutSuffix(topic, ".*")
	parts := strings.Split(body, ".")
	query, typeAt := Query{Channel: parts[0]}, len(parts)
	for i := 2; i < len(parts); i++ {
		if !notification.BuiltIn(parts[i]) {
			continue
		}
		if query.Type != "" {
			return Query{}, badTopic(topic, "it names two types")
		}
		query.Type, query.Subtype, typeAt = parts[i], strings.Join(parts[i+1:], "."), i
	}
	query.Service = strings.Join(parts[1:typeAt], ".")
	switch {
	case query.Channel == "" || query.Channel == "*":
		return Query{}, badTopic(topic, "it must start with a channel")
	case query.Service == "*" || strings.HasSuffix(body, "*"):
		return Query{}, badTopic(topic, `"*" stands only as the whole last part`)
	case len(parts) > 1 && query.Service == "":
		return Query{}, badTopic(topic, "its service is empty")
	case len(parts) > 1 && query.Type == "" && !wildcard:
		return Query{}, badTopic(topic, `it names no built-in type and does not end in ".*"`)
	}
	return query, nil
}

func badTopic(topic, why string) error {
	return failure.New(ErrInvalid, "topic %.200q: %s; the service, type and subtype can also be given separately", topic, why)
}
