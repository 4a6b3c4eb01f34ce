package policy_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/policy"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

const (
	patience = 2 * time.Minute
	// Every reader starts with the liar as its source.
	liarSlot, refreshedSlot = 2, 1
)

// An example is a policy of docs/examples on real brokers.
type example struct {
	*testbed.Cluster
	t      *testing.T
	policy string
	keys   map[string]*signing.PrivateKey
	as     map[string]*client.Client
}

func must[V any](value V, err error) func(testkit.T) V { return testkit.Got(value, err) }

// start runs an example's own tests, and then gives its policy a cluster in which one broker lies about the given types.
func start(t *testing.T, name string, logger *slog.Logger, liesAbout []string, principals ...*api.Principal) *example {
	t.Helper()
	read := func(file string) string {
		return string(must(os.ReadFile(filepath.Join("../../docs/examples", name, file)))(t))
	}
	e := &example{t: t, policy: read("policy.yaml"), keys: map[string]*signing.PrivateKey{}, as: map[string]*client.Client{}}
	for _, result := range must(must(policy.Parse(e.policy))(t).Test(read("policy.test.yaml")))(t) {
		if result.Failure != nil {
			t.Errorf("%s: %s", result.Name, strings.Join(result.Failure, "\n"))
		}
	}
	for _, principal := range principals {
		e.keys[principal.Name] = signing.GenerateKey()
		public := e.keys[principal.Name].Public()
		principal.Keys = [][]byte{public[:]}
	}
	e.Cluster = testbed.StartVirtual(t, testbed.Options{Principals: principals, Logger: logger})
	e.keys["admin"], e.keys["anonymous"] = e.AdminKey, nil
	for name, key := range e.keys {
		e.as[name] = e.Client(key)
	}
	e.apply(e.policy)
	// It spares the refresher's canary, which would have it replaced.
	e.Compromise(liarSlot, fault.Rewrite(func(n *api.Notification) bool {
		n.Attributes = append(n.Attributes, &api.Attribute{Name: "lie", Value: &api.Attribute_Flag{Flag: true}})
		return slices.Contains(liesAbout, n.Type)
	}))
	return e
}

func principal(name string, roles ...string) *api.Principal {
	return &api.Principal{Name: name, Roles: roles}
}

func (e *example) apply(text string) {
	e.t.Helper()
	must(e.as["admin"].Administer(e.t.Context(), &api.Command{Action: &api.Command_ApplyPolicy{ApplyPolicy: text}}))(e.t)
}

// publish sends one batch, and returns its ledger time.
func (e *example) publish(as string, batch ...client.Notification) time.Time {
	e.t.Helper()
	return must(e.as[as].PublishAll(e.t.Context(), batch))(e.t)[0].Time
}

// attributes reads pairs of names and texts.
func attributes(pairs ...string) map[string]client.Value {
	values := map[string]client.Value{}
	for pair := range slices.Chunk(pairs, 2) {
		values[pair[0]] = client.Text(pair[1])
	}
	return values
}

func (e *example) refused(what string, err error) {
	e.t.Helper()
	if refusal := new(client.Error); !errors.As(err, &refusal) || !errors.Is(err, client.ErrRefused) || refusal.Reason != "not_permitted" {
		e.t.Errorf("%s: got %v, want not_permitted", what, err)
	}
}

func (e *example) mayNotRead(as string, query client.Query) {
	e.t.Helper()
	_, err := e.as[as].Subscribe(e.t.Context(), query)
	e.refused(fmt.Sprintf("%s reading %s with %v", as, query.Channel, query.Attributes), err)
}

func (e *example) mayNotPublish(as string, n client.Notification) {
	e.t.Helper()
	_, err := e.as[as].Publish(e.t.Context(), n)
	e.refused(as+" publishing "+n.Type, err)
}

func (e *example) eventually(what string, holds func() bool) {
	e.t.Helper()
	testkit.Poll{Every: 20 * time.Millisecond, Patience: patience}.Until(e.t, what, holds)
}

type reader struct {
	*client.Subscription
	e *example
	// caught is set once the client has named the liar.
	caught atomic.Bool
}

func (e *example) subscribe(as string, query client.Query) *reader {
	e.t.Helper()
	r := &reader{e: e}
	query.Source, query.OnNotice = liarSlot, func(notice client.Notice) {
		if notice.Kind == client.Lied && notice.Slot == liarSlot {
			r.caught.Store(true)
		} else if notice.Kind == client.Lied {
			e.t.Errorf("an honest broker is accused: %v", notice)
		}
	}
	r.Subscription = must(e.as[as].Subscribe(e.t.Context(), query))(e.t)
	e.t.Cleanup(func() { r.Close() })
	return r
}

func (r *reader) next() (client.Delivery, error) {
	ctx, cancel := context.WithTimeout(r.e.t.Context(), patience)
	defer cancel()
	return r.Next(ctx)
}

// expect takes exactly these deliveries, and returns the last.
func (r *reader) expect(wanted ...string) (last client.Delivery) {
	r.e.t.Helper()
	for _, want := range wanted {
		if last = must(r.next())(r.e.t); describe(last) != want {
			r.e.t.Fatalf("got  %s\nwant %s", describe(last), want)
		}
	}
	return last
}

// readToNow expects exactly these deliveries. A client that has to attach again may take another
// source, so it reads, and must be right, as often as it takes to catch the liar at it.
func (e *example) readToNow(as string, query client.Query, wanted ...string) {
	e.t.Helper()
	query.To = client.Now()
	e.eventually("a reader has caught the liar", func() bool {
		r := e.subscribe(as, query)
		r.expect(wanted...)
		if extra, err := r.next(); !errors.Is(err, io.EOF) {
			e.t.Fatalf("after %q came %s, %v", wanted, describe(extra), err)
		}
		must(0, r.Close())(e.t)
		return len(wanted) == 0 || r.caught.Load()
	})
}

func (e *example) replay(as string, query client.Query, wanted ...string) {
	e.t.Helper()
	query.From = client.Beginning()
	e.readToNow(as, query, wanted...)
}

func (r *reader) expectEnd() {
	r.e.t.Helper()
	_, err := r.next()
	r.e.refused("the end of the stream", err)
}

// describe shows every field that a delivery has, but for its time and cursor.
func describe(d client.Delivery) string {
	text := fmt.Sprint("#", d.Offset, " ", d.Type)
	fields := map[string]string{"by": d.Publisher, "service": d.Service, "subtype": d.Subtype, "id": d.ID}
	if d.Value.Kind() != client.KindAbsent {
		fields["value"] = d.Value.String()
	}
	for name, value := range d.Attributes {
		fields[name] = value.String()
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if fields[name] != "" {
			text += " " + name + "=" + fields[name]
		}
	}
	marks := []string{"replayed", "transformed", "opened", "sealed", "signed"}
	for i, set := range []bool{d.Replayed, d.Transformed, d.Opened, d.Sealed != nil, d.SignedBy != nil} {
		if set {
			text += " (" + marks[i] + ")"
		}
	}
	return text
}
