package audit

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

// An Access is one signed request to read. It holds nothing of what was read.
type Access struct {
	Record    uint64            `json:"record"`
	Time      time.Time         `json:"time"`
	Principal string            `json:"principal"`
	Key       signing.PublicKey `json:"key"`
	// Replay is set if it reaches into the past, and Subscribe if it follows new events.
	Replay    bool `json:"replay"`
	Subscribe bool `json:"subscribe"`
	// Refused is the reason, or empty if it was allowed.
	Refused string `json:"refused,omitempty"`
	// Name is that of a durable subscription.
	Name string `json:"name,omitempty"`

	Channel    string            `json:"channel"`
	Service    *string           `json:"service,omitempty"`
	Type       *string           `json:"type,omitempty"`
	Subtype    *string           `json:"subtype,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Where      string            `json:"where,omitempty"`
	Publishers []string          `json:"publishers,omitempty"`
	During     string            `json:"during,omitempty"`
	NotDuring  string            `json:"not_during,omitempty"`
	Latest     bool              `json:"latest,omitempty"`
	// From and To are "now", a time, "offset N" or "record N". They are empty for no bound.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// Accesses visits each signed request to read in a period, allowed or not, and stops at visit's error.
func (l *Ledger) Accesses(ctx context.Context, period Period, visit func(Access) error) error {
	return l.walk(ctx, period, func(entry *consensus.Entry) error {
		if entry.Request == nil || entry.Request.Body.GetSubscribe() == nil {
			return nil
		}
		return visit(accessIn(entry))
	})
}

func accessIn(entry *consensus.Entry) Access {
	subscribe, outcome := entry.Request.Body.GetSubscribe(), entry.Record.Outcome
	grant := state.GrantOf(entry)
	if grant == nil {
		grant = &state.Grant{Subscription: subscribe.Subscription, Record: entry.Index, Time: entry.Record.Time}
	}
	if grant.Subscription == nil {
		grant.Subscription = new(api.Subscription)
	}
	s, reach := grant.Subscription, grant.Request()
	access := Access{
		Record: entry.Index, Time: timeOf(entry), Principal: outcome.GetPrincipal(), Key: entry.Request.Key,
		Replay: reach.Past, Subscribe: reach.Future, Refused: outcome.GetRefusal(), Name: subscribe.Name,
		Channel: s.Channel, Service: s.Service, Type: s.Type, Subtype: s.Subtype, Attributes: map[string]string{},
		Where: s.Where, Publishers: s.Publishers, During: s.During, NotDuring: s.NotDuring, Latest: s.Latest,
		From: describeBound(s.From), To: describeBound(s.To),
	}
	for _, attribute := range s.Equals {
		access.Attributes[attribute.Name] = textOf(attribute)
	}
	return access
}

// textOf spells an attribute as filters compare it.
func textOf(attribute *api.Attribute) string {
	switch value := attribute.Value.(type) {
	case *api.Attribute_Number:
		return strconv.FormatFloat(value.Number, 'f', -1, 64)
	case *api.Attribute_Flag:
		return strconv.FormatBool(value.Flag)
	}
	return attribute.GetText()
}

func describeBound(bound *api.Bound) string {
	switch at := bound.GetAt().(type) {
	case *api.Bound_OwnRecord:
		return "now"
	case *api.Bound_Time:
		return time.Unix(0, at.Time).UTC().Format(time.RFC3339Nano)
	case *api.Bound_Offset:
		return fmt.Sprint("offset ", at.Offset)
	case *api.Bound_Cursor:
		return fmt.Sprint("record ", at.Cursor.GetRecord())
	}
	return ""
}
