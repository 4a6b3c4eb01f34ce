package policy_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/internal/policy"
)

const (
	header   = "version: 1\ntypes: [t]\nfluents: {f: {channel: c, type: t, key: k, holds: e.on}}\n"
	readRule = header + "channels:\n  c:\n    read:\n      - "
)

// In each case § marks the place that the error must name.
var mistakes = []struct{ text, message string }{
	{"§", "empty"},
	{"§channels: {}", "needs version"},
	{"version: §2\nsomething: new", "reads version 1"},
	{"version: 1\n§chanels: {}", `no key "chanels"`},
	{"version: 1\nchannels: {}\n§channels: {}", "given twice"},
	{"version: 1\nchannels: {}\n§---\nlimits: {}", "second YAML document"},
	{"version: 1\nchannels:\n§\tpub: {}", "indent with spaces"},
	{"version:§\u00a01\n\nchannels: {}", "no-break space"},
	{"§```yaml\nversion: 1\nchannels: {}\n```", "delete the lines"},
	{"version: 1\nchannels: {§$canary: {}}", "name of a channel"},
	{"version: 1\nchannels: {c: {open: §yes}}", "true or false"},
	{"version: 1\nchannels: {c: {open: true, read: §[{subscribe: true}]}}", "cannot have read rules"},
	{"version: 1\nchannels: {c: {proof_of_work: §64}}", "from 1 to 32"},
	{"version: 1\nchannels: {c: {publish: [{allow: true}, §{type: TrustLevelChange, allow: false}]}}", "never reached"},
	{"version: 1\nchannels: {c: {publish: [{type: §trustlevelchange, allow: true}]}}", "neither built in"},
	{"version: 1\nchannels: {c: {publish: [{type: §[], allow: true}]}}", "list is empty"},
	{"version: 1\nchannels: {}\ntables: {§size: [a]}", "taken"},
	{"version: 1\nchannels: {}\ntables: {§user: [a]}", "taken"},
	{"version: 1\nchannels: {}\ntables: {§my-table: [a]}", "could not name"},
	{"version: 1\nchannels: {}\ntables: {drugs: §a b}", "a table is a list"},
	{"version: 1\nchannels: {}\ntables: {codes: [§250.10]}", `write "250.10" or 250.1`},
	{"version: 1\nchannels: {}\nlimits: {default: {size: §4kB}}", "such as 512 or 4KiB"},
	{"version: 1\nchannels: {}\nlimits: {default: {rate: §0}}", "from 1 to"},
	{"version: 1\nchannels: {}\nfluents: {f: {channel: §c, type: ContextChange, holds: true}}", "not listed under channels"},
	{"version: 1\nchannels: {c: }\nfluents: {f: {channel: c, type: ContextChange, holds: \"§user.known\"}}", "user cannot be used here"},
	{readRule + "§type: t", "needs subscribe, replay or both"},
	{readRule + "subscribe: \"'a' in §usr.roles\"", "usr is not known"},
	{readRule + "subscribe: 'user.name == ''é'' && §e.x'", "e cannot be used here"},
	{readRule + "subscribe: >\n          user.known &&\n            §now > timestamp(user.until)", "now cannot be used here"},
	{readRule + "subscribe: |\n          user.known &&\n          user.x == §*", "Syntax error"},
	{readRule + "subscribe: §size(user.name)", "must give true or false"},
	{readRule + "subscribe: f§(1, 2)", "has 1 fields, and 2 are given"},
	{readRule + "subscribe: §!f(req.k) && user.known", "leading !"},
	{readRule + "subscribe: §! user.known", "leading !"},
	{readRule + "subscribe: true\n        restrict:§", "value is missing"},
	{readRule + "subscribe: true\n        transform:§", "needs keep, set or type"},
	{readRule + "subscribe: true\n        transform: §{when: e.private}", "needs keep, set or type"},
	{readRule + "subscribe: true\n        transform: {keep: §'a, b'}", "in brackets"},
	{readRule + "subscribe: true\n        during: §g", "not listed under fluents"},
	{readRule + "subscribe: true\n        transform: {set: {§service: \"'x'\"}}", "cannot be set"},
	{readRule + "subscribe: true\n        transform: [{keep: a}, §{keep: b}]", "never reached"},
	{readRule + "subscribe: true\n    auto_replay: {becomes: f, match: §j, last: 1h}", "not in the key"},
	{readRule + "subscribe: true\n    auto_replay: {becomes: f, last: §2 hours}", "such as 90s"},
}

func TestMistakesAreNamedAndPlaced(t *testing.T) {
	for _, mistake := range mistakes {
		before, after, _ := strings.Cut(mistake.text, "§")
		lines := strings.Split(before, "\n")
		line, column := len(lines), len([]rune(lines[len(lines)-1]))+1
		_, err := policy.Parse(before + after)
		var problems policy.Problems
		if !errors.As(err, &problems) || len(problems) != 1 || problems[0].Line != line || problems[0].Column != column || !strings.Contains(problems[0].Message, mistake.message) {
			t.Errorf("%s\ngave %v\nwant line %d, column %d: %s", mistake.text, err, line, column, mistake.message)
		}
	}
}

func TestOversizedPoliciesAreRefused(t *testing.T) {
	aliases := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		aliases += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for text, message := range map[string]string{
		aliases:                                "too large",
		"a: &a [*a]":                           "nests deeper",
		strings.Repeat("#", policy.MaxBytes+1): "larger than the limit",
		readRule + strings.Repeat("subscribe: true\n      - ", 1000) + "subscribe: true":        "at most 1000 expressions",
		readRule + "subscribe: " + strings.Repeat("(", 100) + "true" + strings.Repeat(")", 100): "recursion",
	} {
		if _, err := policy.Parse(text); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("%.60q gave %v, want %q", text, err, message)
		}
	}
}

func examplePolicies(t testing.TB) (texts []string) {
	paths, _ := filepath.Glob("../../../docs/examples/*/policy.yaml")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		testkit.Check(t, err)
		texts = append(texts, string(text))
	}
	if len(texts) < 4 {
		t.Fatalf("found %d examples", len(texts))
	}
	return texts
}

func TestLayoutChangesNothing(t *testing.T) {
	for _, text := range examplePolicies(t) {
		saved := "\uFEFF---\r\n" + strings.ReplaceAll(text, "\n", "\r\n") + "# the end\r\n---\r\n"
		if changes := policy.Diff(mustParse(t, text), mustParse(t, saved)); len(changes) > 0 {
			t.Errorf("as Windows saves it, the policy differs: %q", changes)
		}
	}
}

func TestDiff(t *testing.T) {
	current := mustParse(t, header+`tables: {drugs: [a, b]}
channels: {pub: {open: true}, c: {publish: {allow: user.known}}, d: {}}`)
	next := mustParse(t, strings.Replace(header, "key: k", "key: j", 1)+`tables: {drugs: [b, c]}
channels: {c: {publish: {allow: "false"}}, d: {open: true}}
limits: {default: {rate: 5}}`)
	want := []string{
		"- channel pub",
		"- channel pub: open to read",
		"- table drugs: a",
		"+ table drugs: c",
		"- fluent f: {channel: c, holds: e.on, key: k, type: t}",
		"+ fluent f: {channel: c, holds: e.on, key: j, type: t}",
		"- channel c, publish rule 1: {allow: user.known}",
		"+ channel c, publish rule 1: {allow: false}",
		"+ channel d: open to read",
		"+ limits of default: {rate: 5}",
		"! anyone can read channel d, with all that it retains from before",
		"! nobody can publish on or read channel pub any more",
		"! fluent f forgets for whom it holds",
	}
	if got := policy.Diff(current, next); !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestLimitsGoByNameThenFirstRole(t *testing.T) {
	p := mustParse(t, `version: 1
channels: {tips: {proof_of_work: 12}}
limits:
  default: {size: 1KiB, rate: 10}
  roles: {feed: {rate: unlimited, bandwidth: 2 MiB}, slow: {rate: 1}}
  principals: {vip: {subscriptions: 3}}
  unknown_keys: {rate: 2}
  anonymous: {subscriptions: 7}`)
	for _, c := range []struct {
		principal *api.Principal
		want      policy.Limits
	}{
		{&api.Principal{Name: "x"}, policy.Limits{Size: 1024, Rate: 10, Subscriptions: 100_000}},
		{&api.Principal{Name: "x", Roles: []string{"slow", "feed"}}, policy.Limits{Size: 1024, Bandwidth: 2 << 20, Subscriptions: 100_000}},
		{&api.Principal{Name: "vip", Roles: []string{"feed"}}, policy.Limits{Size: 1024, Rate: 10, Subscriptions: 3}},
		{nil, policy.Limits{Size: 16 << 10, Rate: 2}},
	} {
		if got := p.Limits(c.principal); got != c.want {
			t.Errorf("%v has %+v, want %+v", c.principal, got, c.want)
		}
	}
	if p.AnonymousLimits().Subscriptions != 7 || p.Work("tips") != 12 || p.Work("pub") != 0 {
		t.Errorf("anonymous %+v, work %d and %d", p.AnonymousLimits(), p.Work("tips"), p.Work("pub"))
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range examplePolicies(f) {
		f.Add(text)
	}
	for _, mistake := range mistakes {
		f.Add(strings.Replace(mistake.text, "§", "", 1))
	}
	f.Fuzz(func(t *testing.T, text string) {
		compiled, err := policy.Parse(text)
		if err != nil {
			var problems policy.Problems
			if !errors.As(err, &problems) || problems[0].Line < 1 || problems[0].Column < 1 {
				t.Fatalf("the error has no place: %v", err)
			}
			// Brokers put the error in the ledger.
			if _, again := policy.Parse(text); again == nil || again.Error() != err.Error() {
				t.Fatalf("the error varies: %v, then %v", err, again)
			}
			return
		}
		state := policy.NewState()
		state.SetPolicy(1, compiled)
		if changes := policy.Diff(compiled, restored(t, state).Policy()); len(changes) > 0 {
			t.Fatalf("a snapshot changed the policy: %q", changes)
		}
	})
}
