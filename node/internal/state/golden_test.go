package state_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
)

var writeGolden = flag.Uint("write-golden", 0, "write the verdicts of this `semantics`, which must not be released yet")

// awkward has characters that are printed, escaped, or known only to a later Unicode than 15.0.
const awkward = "Zürich \"東京\"\\\t\x01\x7f\u0080\u00ad\u00a0\u202e\u2028\ue000\U0001f600\U0001fae8\U0001fae9\u1c89\u2ffc\U0002ebf0\U0010ffff"

// conditions cover what a later cel-go or Go might decide otherwise. Each judges one notification.
var conditions = []string{
	`e.value == 2`, `e.value / 0 > 1`, `1 / 0 > 1 || true`, `false && e.absent`, `e.absent`, `has(e.absent)`, `e.service`, `e.value == '2'`,
	`9223372036854775807 + 1 > 0`, `int(e.value) % 2 == 0`, `uint(-1) > 0u`, `int(1e30) > 0`, `e.value < 3u`, `double('1e3') == 1000.0`,
	`string(0.1 + 0.2) == '0.30000000000000004'`, `string(1e21) == '1e+21'`, `bool('TRUE')`, `int('0x10') == 16`, `size(e.service) == 6`, `size(bytes(e.service)) == 7`,
	`e.service.startsWith('Zü')`, `e.service < 'Zz'`, `e.service in ['Zürich']`, `[1, 'a'] == [1.0, 'a']`, `{'a': 1, 'a': 2}.a == 1`, `[1][1] == 1`, `null == e.value`,
	`{'b': 1, 'a': 2}.exists_one(k, k > 'a')`, `type(e.value) == double`, `[1].map(x, x) == [1]`, `e.service.lowerAscii() == 'zürich'`, `e.?absent.orValue(true)`,
	`now.getHours('+02:00') == 2`, `now.getHours('Europe/Zurich') == 1`, `now - timestamp('2029-12-31T00:00:00Z') == duration('24h')`,
	`timestamp('2030-01-01 00:00:00') < now`, `timestamp('2030-01-01T00:00:00,5Z') > now`, `duration('1.5h').getMinutes() == 90`, `duration('1500ms').getMilliseconds() == 1500`,
	`e.service.matches('^\\pL+$')`, `e.service.matches('(?i)^zÜRICH$')`, `e.service.matches('^\\w+$')`, `e.service.matches('(?=a)')`, `e.service.matches('a{1001}')`,
	`e.subtype.matches('\\pL')`, `e.subtype.matches('^\\PL+$')`, `e.subtype.matches('\\p{Cyrillic}')`, `e.subtype.matches('(?i)\\x{1C8A}')`,
	`e.subtype.matches('[\\x{1F300}-\\x{1FAFF}]')`, `e.subtype.matches('\\p{Garay}')`,
	nested(31), nested(32), loops(24), loops(25), loops(26), loops(27), loops(28),
}

func nested(depth int) string {
	return strings.Repeat("(", depth) + "true" + strings.Repeat(")", depth)
}

// loops costs about the cube of its length, and passes the limit somewhere among the lengths above.
func loops(length int) string {
	return fmt.Sprintf("%[1]s.all(a, %[1]s.all(b, %[1]s.all(c, e.value > 0)))", "["+strings.Repeat("1,", length-1)+"1]")
}

// A transcript writes verdicts in ASCII, and long ones by their hash.
type transcript struct{ strings.Builder }

func (s *transcript) add(name string, outcome *api.Outcome) {
	// The ledger makes this repair before it hashes a record.
	detail := strings.ToValidUTF8(outcome.Detail, "\uFFFD")
	if len(detail) > 600 {
		detail = fmt.Sprintf("%d bytes, SHA-256 %x", len(detail), sha256.Sum256([]byte(detail)))
	}
	fmt.Fprintf(s, "%+.70q: %s %d %v %v %+q\n", name, outcome.Refusal, outcome.FirstOffset, outcome.Duplicates, outcome.Conflicts, detail)
}

func (s *transcript) publications(l *ledgertest.Ledger, text string) {
	publisher, attribute := l.As("publisher"), &api.Attribute{Name: text, Value: &api.Attribute_Flag{}}
	s.add("channel", publisher.Publish(text, note("maps", 1)))
	s.add("type", publisher.Publish("pub", typed(text, 1)))
	s.add("service", l.As(awkwardName).Publish("pub", note(text, 1)))
	for name, attributes := range [][]*api.Attribute{{attribute, attribute}, {{Name: text}}} {
		n := note("maps", 1)
		n.Attributes = attributes
		s.add("attributes "+strconv.Itoa(name), publisher.Publish("pub", n))
	}
}

func (s *transcript) subscriptions(l *ledgertest.Ledger, text string) {
	reader, attribute := l.As(awkwardName), &api.Attribute{Name: text, Value: &api.Attribute_Flag{}}
	for i, subscription := range []*api.Subscription{
		{Channel: text}, {Channel: "pub", During: text}, {Channel: "pub", Equals: []*api.Attribute{attribute, attribute}},
		{Channel: "ward"}, {Channel: "pub", Where: text}, {Channel: state.SettingsChannel},
	} {
		s.add("subscription "+strconv.Itoa(i), reader.Subscribe(&api.Subscribe{Subscription: subscription}))
	}
	s.add("unsubscribe", reader.Unsubscribe(text))
	s.add("remove", l.As("admin").Remove(text))
}

const awkwardName = "Zoë \u202e\U0001fae9"

func verdictsUnder(t *testing.T, semantics uint32) string {
	l, s := ledgertest.NewUnder(t, semantics), new(transcript)
	admin, publisher := l.As("admin"), l.As("publisher")
	l.Must(admin.Put(l.Principal(awkwardName)))
	l.Must(admin.Apply(`version: 1
channels: {pub: {open: true, publish: {allow: "'publisher' in user.roles"}}, ward: {publish: {allow: 'true'}}}
fluents: {hot: {channel: ward, type: ContextChange, key: "bed \U0001FAE9", holds: e.value > 0}}`))
	for _, text := range []string{awkward, strings.Repeat(awkward, 50)} {
		s.publications(l, text)
		s.subscriptions(l, text)
	}
	s.add("longest channel", publisher.Publish(strings.Repeat("\x01", 500<<10), note("maps", 1)))
	s.add("fluent", publisher.Publish("ward", note("maps", 1)))
	s.add("level", publisher.Publish("pub", typed("ThreatLevelChange", 1e21)))
	s.add("ids", publisher.Publish("pub", withID("a", 1), withID("a", 1), withID("a", 2)))
	s.add("not an admin", l.As(awkwardName).Remove("reader"))
	s.add("key in use", admin.Put(&api.Principal{Name: "other", Keys: [][]byte{l.As(awkwardName).Public()}}))
	l.Must(l.As(awkwardName).Subscribe(durable(awkwardName)))
	s.add("differs", l.As(awkwardName).Subscribe(&api.Subscribe{Name: awkwardName, Subscription: &api.Subscription{Channel: "ward"}}))
	s.add("superseded", l.As(awkwardName).Acknowledge(awkwardName, 1, nil))
	for _, name := range []string{"Zürich/東京-1", "\u1c89", "a\U0002ebf0", "\U00010d40", "\U00011f50", "a b"} {
		s.add("channel "+name, admin.Apply(fmt.Sprintf("version: 1\nchannels: {%+q: {open: true}}", name)))
	}
	for _, condition := range conditions {
		outcome := admin.Apply(fmt.Sprintf("version: 1\nchannels: {pub: {publish: {allow: %+q}}}", condition))
		if n := note("Zürich", 2); outcome.Refusal == "" {
			n.Subtype = "\u1c89\U0001fae9"
			outcome = publisher.Publish("pub", n)
		}
		s.add(strconv.Itoa(len(condition))+" "+condition, &api.Outcome{Refusal: outcome.Refusal})
	}
	l.Checkpoint(0)
	fmt.Fprintf(s, "state: %x\n", sha256.Sum256(l.Snapshots[l.Last().Index]))
	return s.String()
}

// If this fails after an upgrade of Go or a library, brokers of the two builds would write different ledgers. Mend the code, never the file.
func TestVerdictsKeepTheirBytes(t *testing.T) {
	for semantics := uint32(state.Semantics1); semantics <= state.Semantics; semantics++ {
		path, got := fmt.Sprintf("testdata/verdicts-%d.txt", semantics), verdictsUnder(t, semantics)
		if uint32(*writeGolden) == semantics {
			testkit.Check(t, os.WriteFile(path, []byte(got), 0o644))
		}
		golden, err := os.ReadFile(path)
		testkit.Check(t, err)
		want := strings.Split(string(golden), "\n")
		for i, line := range strings.Split(got, "\n") {
			if i >= len(want) || line != want[i] {
				t.Fatalf("%s, line %d is now\n%s", path, i+1, line)
			}
		}
	}
}
