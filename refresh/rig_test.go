package refresh_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

const (
	patience = 2 * time.Minute
	election = 100 * time.Millisecond
	// theRefresher is its name on the network.
	theRefresher = "refresher"
	// A load is brisk for a while after each event, and lazy when nothing happens.
	briskPause, briskSpan, lazyPause = election / 5, election, 5 * election
)

// A rig is a refresher in a world. In every test it checks that the refresher
// acts only on what its journal holds, and never shows two rosters for one epoch.
type rig struct {
	*world
	t         *testing.T
	root      *signing.Root
	publisher *signing.PrivateKey
	config    refresh.Config
	current   *run

	// These are the test's hooks. meddle stands between the refresher and a peer port: it may
	// fail the call, or make it with send and alter the reply. onEvent returns true to kill the refresher.
	meddle  atomic.Pointer[func(instance string, request, reply any, send func() error) error]
	fail    atomic.Pointer[func(call, instance string, spec cloud.Spec) error]
	onEvent atomic.Pointer[func(refresh.Event) (kill bool)]

	swallowCanaries atomic.Bool
	// oldSlots is how many slots, from the first, say that they support only semantics 1.
	oldSlots atomic.Uint32

	seen    sync.Mutex
	events  []refresh.Event
	rosters map[signing.Rank]*signing.Roster
	deleted []string

	// journals and verified spare the checks from reading the same bytes again.
	journals, verified sync.Map
}

// A run is one life of a refresher.
type run struct {
	*refresh.Refresher
	dir    string
	cancel context.CancelFunc
	ended  chan struct{}
	err    error
}

func set[T any](hook *atomic.Pointer[T], value T) { hook.Store(&value) }

func must[V any](value V, err error) V { return testkit.Must(value, err) }

// virtually runs a test in virtual time, which passes only while every goroutine waits, so that the machine's load changes nothing.
// A goroutine that is left an hour after the test has leaked, and fails it.
func virtually(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) })
		test(t)
	})
}

// newRig starts nothing. Its refresher is patient, so that a test has time to act before a broker is given up.
func newRig(t *testing.T, brokers int) *rig {
	r := &rig{t: t, root: must(signing.NewRoot(time.Now())), publisher: signing.GenerateKey(), rosters: map[signing.Rank]*signing.Roster{}}
	var slots []string
	for slot := range brokers {
		slots = append(slots, fmt.Sprintf("slot%d:1", slot+1))
	}
	r.world = &world{cluster: must(r.root.Cluster(slots)), before: r.failCloudCall, servers: map[string]*server{}, listeners: map[string]*listener{}, sides: map[string]int{}}
	key := r.publisher.Public()
	r.config = refresh.Config{
		Cluster: r.cluster, Cloud: r.world, Dir: t.TempDir(),
		Credentials: r.delegate(1, &api.Genesis{Principals: []*api.Principal{{Name: "tester", Roles: []string{"admin", "publisher"}, Keys: [][]byte{key[:]}}}}),
		Timeouts:    refresh.Timeouts{Election: election, Stall: 5 * time.Second, Dead: 20 * time.Second},
	}
	t.Cleanup(func() {
		for _, s := range must(r.List(context.Background())) {
			r.crash(s.Instance, cloud.Stopped)
		}
		if t.Failed() {
			for _, e := range r.history() {
				t.Log(e.Time.Format("05.000"), e.Kind, e.Epoch, e.Slot, e.Instance, e.Reason)
			}
			t.Log(r.report())
		}
	})
	return r
}

// withoutViews keeps the cluster at semantics 1, as during an upgrade.
func (r *rig) withoutViews() *rig {
	r.oldSlots.Store(1)
	return r
}

func (r *rig) delegate(serial uint64, genesis *api.Genesis) *signing.Credentials {
	now := time.Now()
	return must(r.root.Delegate(signing.Terms{Serial: serial, Generation: 1, Issued: now, Expires: now.AddDate(1, 0, 0), Genesis: genesis}))
}

// launch starts a refresher with the rig's present configuration.
func (r *rig) launch() *run {
	// The hooks read current as soon as it runs.
	life, begin := r.prepare(theRefresher, r.config)
	r.current = life
	go begin()
	return life
}

// launchAs starts a refresher that has this name on the network.
func (r *rig) launchAs(name string, config refresh.Config) *run {
	life, begin := r.prepare(name, config)
	go begin()
	return life
}

func (r *rig) prepare(name string, config refresh.Config) (life *run, begin func()) {
	ctx, cancel := context.WithCancel(context.Background())
	if config.Cloud == r.world {
		config.Cloud = checkedCloud{r.world, r, config.Dir}
	}
	config.Seams.DialOptions = []grpc.DialOption{r.dialAs(name), grpc.WithChainUnaryInterceptor(r.interceptor(config.Dir)), grpc.WithChainStreamInterceptor(r.trapCanaries)}
	config.OnEvent = func(event refresh.Event) {
		r.seen.Lock()
		r.events = append(r.events, event)
		r.seen.Unlock()
		if hook := r.onEvent.Load(); hook != nil && (*hook)(event) {
			cancel()
		}
	}
	life = &run{Refresher: must(refresh.New(config)), dir: config.Dir, cancel: cancel, ended: make(chan struct{})}
	r.t.Cleanup(life.kill)
	return life, func() {
		defer close(life.ended)
		life.err = life.Run(ctx)
	}
}

func (life *run) kill() {
	life.cancel()
	<-life.ended
}

// start launches a refresher and waits until the cluster has settled.
func (r *rig) start() *rig {
	r.t.Helper()
	life := r.launch()
	r.eventually("the refresher is ready", func() bool {
		if wait.Closed(life.ended) {
			r.t.Fatal("the refresher ended:", life.err)
		}
		return wait.Closed(life.Ready())
	})
	r.settle()
	return r
}

// refusal returns the error with which a new refresher ends.
func (r *rig) refusal() string {
	r.t.Helper()
	life := r.launch()
	r.eventually("the refresher ends", func() bool { return wait.Closed(life.ended) })
	return fmt.Sprint(life.err)
}

func (r *rig) report() *api.Report {
	if r.current == nil {
		return nil
	}
	return r.current.Report()
}

// settle waits until all is well and the cloud holds nothing but members and kept suspects.
func (r *rig) settle() {
	r.t.Helper()
	r.eventually("the cluster has settled", func() bool {
		report := r.report()
		return report != nil && report.Epoch > 0 && report.Activity == "" && !report.SingleLeader && report.Leader != 0 &&
			!slices.ContainsFunc(report.Slots, func(slot *api.SlotReport) bool { return !slot.Healthy || slot.Queued }) &&
			len(must(r.List(context.Background()))) == len(report.Slots)+len(report.Kept) && report.Epoch == r.roster().Epoch
	})
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	testkit.Poll{Every: 5 * time.Millisecond, Patience: patience}.Until(r.t, what, holds)
}

// heartbeats lets the refresher make so many reports, for a test that expects it to do nothing meanwhile.
func (r *rig) heartbeats(count int) {
	r.t.Helper()
	report := r.report()
	r.eventually("time has passed", func() bool { return r.report().Time-report.Time >= int64(count)*report.Interval })
}

func (r *rig) history() []refresh.Event {
	r.seen.Lock()
	defer r.seen.Unlock()
	return slices.Clone(r.events)
}

func (r *rig) sinceLastEvent() time.Duration {
	r.seen.Lock()
	defer r.seen.Unlock()
	return time.Since(r.events[len(r.events)-1].Time)
}

// eventsOf returns the events of a kind whose instance or reason contains the text.
func (r *rig) eventsOf(kind refresh.EventKind, text string) []refresh.Event {
	return slices.DeleteFunc(r.history(), func(e refresh.Event) bool {
		return e.Kind != kind || !strings.Contains(e.Instance, text) && !strings.Contains(e.Reason, text)
	})
}

func (r *rig) await(kind refresh.EventKind, text string) refresh.Event {
	r.t.Helper()
	r.eventually(fmt.Sprintf("there is an event %q about %q", kind, text), func() bool { return len(r.eventsOf(kind, text)) > 0 })
	return r.eventsOf(kind, text)[0]
}

func (r *rig) expectNone(kind refresh.EventKind, text string) {
	r.t.Helper()
	if events := r.eventsOf(kind, text); len(events) > 0 {
		r.t.Errorf("unexpected event: %+v", events[0])
	}
}

// ask requests a refresh without waiting for it.
func (r *rig) ask(slot int) {
	r.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	r.t.Cleanup(cancel)
	go r.current.Refresh(ctx, slot) //nolint:errcheck // The test watches the events.
}

func (r *rig) refresh(slot int) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	testkit.Check(r.t, r.current.Refresh(ctx, slot))
	r.settle()
}

// journalled reads a journal as it is on the disk. The caller must not change what it returns.
func (r *rig) journalled(dir string) (state journal.State, roster *signing.Roster) {
	text, _ := os.ReadFile(filepath.Join(dir, "journal.json"))
	state = remembered(&r.journals, text, func() journal.State {
		var file struct{ State journal.State }
		_ = json.Unmarshal(text, &file)
		return file.State
	})
	if state.Roster != nil {
		var signed api.SignedRoster
		must(0, proto.Unmarshal(state.Roster, &signed))
		roster = r.verify(&signed)
	}
	return state, roster
}

func (r *rig) verify(signed *api.SignedRoster) *signing.Roster {
	return remembered(&r.verified, must(proto.Marshal(signed)), func() *signing.Roster { return must(r.cluster.VerifyRoster(proto.CloneOf(signed))) })
}

func remembered[T any](memory *sync.Map, key []byte, compute func() T) T {
	value, ok := memory.Load(string(key))
	if !ok {
		value, _ = memory.LoadOrStore(string(key), compute())
	}
	return value.(T)
}

func (r *rig) roster() *signing.Roster {
	_, roster := r.journalled(r.current.dir)
	return roster
}

func (r *rig) member(slot int) string { return r.roster().Member(slot).Instance }

// follower returns a slot that does not lead, counting such slots from 0.
func (r *rig) follower(index int) int {
	return (int(r.report().Leader)+index)%len(r.cluster.Slots) + 1
}

func (r *rig) interceptor(dir string) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		r.checkOrder(dir, request)
		send := func() error {
			err := invoke(ctx, method, request, reply, conn, options...)
			if poll, ok := reply.(*peerapi.PollReply); ok && poll.Slot <= r.oldSlots.Load() {
				poll.Semantics = 1
			}
			if poll, ok := reply.(*peerapi.PollReply); ok && poll.Roster != nil {
				r.checkRoster(r.verify(poll.Roster))
			}
			return err
		}
		if meddle := r.meddle.Load(); meddle != nil && strings.Contains(method, "Control") {
			return (*meddle)(strings.TrimSuffix(strings.TrimPrefix(conn.Target(), "passthrough:///"), ":1"), request, reply, send)
		}
		return send()
	}
}

func (r *rig) checkOrder(dir string, request any) {
	order, ok := request.(interface{ GetRoster() *api.SignedRoster })
	if !ok {
		return
	}
	sent := r.verify(order.GetRoster())
	state, stored := r.journalled(dir)
	_, wedge := request.(*peerapi.WedgeRequest)
	if stored == nil || sent.Rank().Compare(stored.Rank()) > 0 || wedge && sent.Hash == stored.Hash && state.Change == nil {
		r.t.Errorf("a %T for epoch %d went out before it was in the journal", request, sent.Epoch)
	}
	r.checkRoster(sent)
}

// checkRoster takes one that has come to light.
func (r *rig) checkRoster(roster *signing.Roster) {
	r.seen.Lock()
	defer r.seen.Unlock()
	earlier := r.rosters[roster.Rank()]
	if earlier != nil && earlier.Hash != roster.Hash {
		r.t.Errorf("there are two rosters for epoch %d", roster.Epoch)
	}
	for _, member := range roster.Members {
		if earlier == nil && slices.Contains(r.deleted, member.Instance) {
			r.t.Errorf("epoch %d lists %s, which a refresher has deleted", roster.Epoch, member.Instance)
		}
	}
	r.rosters[roster.Rank()] = roster
}

// A checkedCloud is the world as one refresher sees it.
type checkedCloud struct {
	*world
	rig *rig
	dir string
}

func (c checkedCloud) Boot(ctx context.Context, spec cloud.Spec) (cloud.Server, error) {
	if state, _ := c.rig.journalled(c.dir); !slices.ContainsFunc(state.Instances, func(known *journal.Instance) bool { return known.Name == spec.Broker.Instance }) {
		c.rig.t.Errorf("%s is booted before it is in the journal", spec.Broker.Instance)
	}
	return c.world.Boot(ctx, spec)
}

func (c checkedCloud) Delete(ctx context.Context, instance string) error {
	r := c.rig
	state, _ := r.journalled(c.dir)
	i := slices.IndexFunc(state.Instances, func(known *journal.Instance) bool { return known.Name == instance })
	if i < 0 || state.Instances[i].Role != journal.Discarded || !state.Certified && slices.Contains(state.Anchor, instance) {
		r.t.Errorf("%s is deleted although the journal does not say that it may be", instance)
	}
	r.seen.Lock()
	if len(r.rosters) > 0 {
		highest := r.rosters[slices.MaxFunc(slices.Collect(maps.Keys(r.rosters)), signing.Rank.Compare)]
		if slices.ContainsFunc(highest.Members, func(member signing.Member) bool { return member.Instance == instance }) {
			r.t.Errorf("%s is deleted while it is a member of epoch %d", instance, highest.Epoch)
		}
	}
	r.deleted = append(r.deleted, instance)
	r.seen.Unlock()
	return c.world.Delete(ctx, instance)
}

func (r *rig) failCloudCall(call, instance string, spec cloud.Spec) error {
	if fail := r.fail.Load(); fail != nil {
		return (*fail)(call, instance, spec)
	}
	return nil
}

func (r *rig) client() *client.Client {
	connection := must(client.New(r.cluster, client.Options{Key: r.publisher, Timeout: patience, DialOptions: []grpc.DialOption{r.dialAs("client")}}))
	r.t.Cleanup(func() { connection.Close() })
	return connection
}

// load publishes and subscribes until finish is called, which fails the test
// unless the subscriber has had all that was acknowledged, once and in order.
func (r *rig) load() (finish func()) {
	ctx, cancel := context.WithCancel(context.Background())
	r.t.Cleanup(cancel)
	connection := r.client()
	subscription := must(connection.Subscribe(ctx, client.Query{Service: "load"}))
	var stop atomic.Bool
	var acknowledged, delivered atomic.Int64
	published := make(chan struct{})
	failures := make(chan error, 2)
	go func() {
		defer close(published)
		var sent time.Time
		for last := false; !last; time.Sleep(briskPause) {
			if last = stop.Load(); !last && time.Since(sent) < lazyPause && r.sinceLastEvent() > briskSpan && ctx.Err() == nil {
				continue
			}
			sent = time.Now()
			if _, err := connection.Publish(ctx, client.Notification{Service: "load", Type: client.ContextChange, Value: client.Number(float64(acknowledged.Load()))}); err != nil {
				failures <- fmt.Errorf("publishing: %w", err)
				return
			}
			acknowledged.Add(1)
		}
	}()
	go func() {
		for delivery, err := range subscription.All(ctx) {
			if want := client.Number(float64(delivered.Load())); err != nil || delivery.Value != want {
				failures <- fmt.Errorf("expected notification %v, and got %v (%w)", want, delivery.Value, err)
				return
			}
			delivered.Add(1)
		}
	}()
	return func() {
		r.t.Helper()
		stop.Store(true)
		r.eventually("all that was acknowledged is delivered", func() bool {
			return len(failures) > 0 || wait.Closed(published) && delivered.Load() == acknowledged.Load()
		})
		if len(failures) > 0 {
			r.t.Fatal(<-failures)
		}
		cancel()
	}
}
