package feed

import (
	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing/notification"
)

// A Key is something that every match of a subscription has.
type Key struct {
	Channel string
	Field   Field
	Value   string
}

// A DurableName names a durable subscription.
type DurableName struct{ Owner, Name string }

// An Interest says which records a waiting feed must be woken for, besides admin commands.
type Interest struct {
	Key Key
	// Context asks for records that switch fluents.
	Context bool
	// Durable, unless it is zero, asks for records that take over or delete that subscription.
	Durable DurableName
	// Origin is that subscription's. Its expiry wakes nobody, so a host that speaks for a waiting feed must look.
	Origin uint64
	// Everything asks for every record.
	Everything bool
}

// keyOf picks the equality that is likely to match least. A transform can
// change any field but the service, so the rest serve only where none applies.
func keyOf(subscription *api.Subscription, transformable bool) Key {
	key := Key{Channel: subscription.Channel}
	switch {
	case subscription.Service != nil:
		key.Field, key.Value = Service, *subscription.Service
	case transformable:
	case len(subscription.Equals) > 0:
		key.Field, key.Value = Attribute, attributeKey(subscription.Equals[0])
	case subscription.Subtype != nil:
		key.Field, key.Value = Subtype, *subscription.Subtype
	case subscription.Type != nil:
		key.Field, key.Value = Type, *subscription.Type
	}
	return key
}

func attributeKey(wanted *api.Attribute) string {
	attribute := notification.Attribute{Name: []byte(wanted.Name)}
	switch value := wanted.Value.(type) {
	case *api.Attribute_Text:
		attribute.Value = notification.Value{Kind: notification.Text, Text: []byte(value.Text)}
	case *api.Attribute_Number:
		attribute.Value = notification.Value{Kind: notification.Number, Number: value.Number}
	case *api.Attribute_Flag:
		attribute.Value = notification.Value{Kind: notification.Flag, Flag: value.Flag}
	}
	return string(appendAttributeKey(nil, &attribute))
}
