package cli

import (
	"bufio"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/display"
)

// selectionFlags are what `subscribe` and `latest` share.
type selectionFlags struct {
	identityFlags
	sealing         sealingFlags
	query           client.Query
	topic, from, to string
	attributes      []string
	json            bool
	timeout         time.Duration
	// unopened is told of each delivery that stays sealed.
	unopened func(*client.Delivery)
}

func (f *selectionFlags) bind(command *cobra.Command, from, to string) {
	f.identityFlags.bind(command)
	f.sealing.bindReader(command)
	flags := command.Flags()
	flags.StringVar(&f.query.Channel, "channel", client.DefaultChannel, "the `channel` to read")
	flags.StringVar(&f.query.Service, "service", "", "only this `service`")
	flags.StringVar(&f.query.Type, "type", "", "only this `type`")
	flags.StringVar(&f.query.Subtype, "subtype", "", "only this `subtype`")
	flags.StringVar(&f.topic, "topic", "", "the four above as one dotted `topic`; a last part of * is everything below")
	flags.StringArrayVar(&f.attributes, "attr", nil, "only with this attribute, as `name=value`; repeatable")
	flags.StringVar(&f.query.Where, "where", "", "only where this CEL `condition` holds, such as 'e.value > 0.5'")
	flags.StringArrayVar(&f.query.Publishers, "publisher", nil, "only from this `principal`; repeatable")
	flags.StringVar(&f.query.During, "during", "", "only while this `fluent` of the policy held")
	flags.StringVar(&f.query.NotDuring, "not-during", "", "only while this `fluent` did not hold")
	flags.StringVar(&f.from, "from", from, "the `start`: beginning, now, a cursor, an offset, a time, or an age such as 2h")
	flags.StringVar(&f.to, "to", to, "the `end`: now, a cursor, an offset, a time or an age")
	flags.BoolVar(&f.query.Proofs, "proofs", false, "check each publisher's own signature too")
	flags.BoolVar(&f.json, "json", false, "print JSON Lines")
	flags.DurationVar(&f.timeout, "timeout", 10*time.Second, "how long to wait for a quorum")
}

func (f *selectionFlags) parse(command *cobra.Command) (query client.Query, err error) {
	query, given := f.query, command.Flags().Changed
	// An unset shell variable must not silently widen a filter or move a start.
	for _, name := range []string{"channel", "service", "type", "subtype", "topic", "where", "during", "not-during", "from", "to", "name", "seal-key", "seal-group"} {
		if given(name) && strings.TrimSpace(command.Flags().Lookup(name).Value.String()) == "" {
			return query, usagef("--%s is empty", name)
		}
	}
	if given("topic") {
		if slices.ContainsFunc([]string{"channel", "service", "type", "subtype"}, given) {
			return query, usagef("--topic stands for --channel, --service, --type and --subtype, so it cannot go with them")
		}
		topic, err := client.ParseTopic(f.topic)
		if err != nil {
			return query, usageError{err}
		}
		query.Channel, query.Service, query.Type, query.Subtype = topic.Channel, topic.Service, topic.Type, topic.Subtype
	}
	// publish forgives the case of these, so a filter that did not would silently match nothing.
	for _, name := range []string{
		client.ThreatLevelChange, client.TrustLevelChange, client.SecurityPropertyChange, client.ContextChange, client.ContractViolation, client.ServiceChange,
	} {
		if strings.EqualFold(query.Type, name) {
			query.Type = name
		}
	}
	if query.From, err = client.ParsePosition(f.from); err != nil {
		return query, usagef("--from: %w", err)
	}
	if query.To, err = client.ParsePosition(f.to); err != nil {
		return query, usagef("--to: %w", err)
	}
	attributes, err := assignments("attr", f.attributes)
	if err != nil {
		return query, err
	}
	query.Attributes = map[string]client.Value{}
	for name, value := range attributes {
		query.Attributes[name] = client.Text(value)
	}
	query.OnNotice = func(notice client.Notice) {
		fmt.Fprintf(command.ErrOrStderr(), "%s: %s\n", command.CommandPath(), display.Printable(notice.String()))
	}
	f.unopened = func(d *client.Delivery) {
		fmt.Fprintf(command.ErrOrStderr(), "%s: offset %d stays sealed: %s\n", command.CommandPath(), d.Offset, display.Printable(d.OpenError.Error()))
	}
	f.box, err = f.sealing.opener()
	return query, err
}

// print writes one delivery on one line.
func (f *selectionFlags) print(out *bufio.Writer, d *client.Delivery) error {
	if d.OpenError != nil {
		f.unopened(d)
	}
	if !f.json {
		_, err := out.WriteString(describeDelivery(d) + "\n")
		return err
	}
	line, err := d.MarshalJSON()
	if err != nil {
		return err
	}
	_, _ = out.Write(line) // A failure lasts, so the next call returns it.
	return out.WriteByte('\n')
}

func describeDelivery(d *client.Delivery) string {
	fields := []string{strconv.FormatUint(d.Offset, 10), d.Time.Format("2006-01-02T15:04:05.000Z"), word(d.Publisher), word(d.Service), word(d.Type)}
	if d.Subtype != "" {
		fields = append(fields, word(d.Subtype))
	}
	if d.Value.Kind() != client.KindAbsent {
		fields = append(fields, "value="+describeValue(d.Value))
	}
	for _, name := range slices.Sorted(maps.Keys(d.Attributes)) {
		fields = append(fields, word(name)+"="+describeValue(d.Attributes[name]))
	}
	if !d.Occurred.IsZero() {
		fields = append(fields, "(occurred "+d.Occurred.Format(time.RFC3339Nano)+")")
	}
	for _, mark := range []struct {
		set  bool
		text string
	}{{d.Sealed != nil, "(sealed)"}, {d.Opened, "(opened)"}, {d.Replayed, "(replayed)"}, {d.Transformed, "(transformed)"}, {d.SignedBy != nil, "(signature checked)"}} {
		if mark.set {
			fields = append(fields, mark.text)
		}
	}
	return strings.Join(fields, "  ")
}

func describeValue(value client.Value) string {
	if value.Kind() == client.KindText {
		return word(value.String())
	}
	return display.Printable(value.String())
}

// word quotes text that could pass for several fields, for a mark or for nothing.
func word(text string) string {
	if text == "" || strings.ContainsAny(text, ` "=(\`) || display.Printable(text) != text {
		return strconv.QuoteToGraphic(text)
	}
	return text
}
