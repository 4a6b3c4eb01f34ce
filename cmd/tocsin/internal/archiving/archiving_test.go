package archiving_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/archiving"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/settings"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/node/audit"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

// A rig is a cluster in virtual time with an archive in a folder. Its tail is eight notifications, and a volume two.
type rig struct {
	*testbed.Cluster
	t         *testing.T
	ctx       context.Context
	folder    string
	publisher *client.Client
	published uint64
}

func virtually(t *testing.T, retention *api.Retention, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Cluster: testbed.StartVirtual(t, testbed.Options{Retention: retention}), t: t, folder: filepath.Join(t.TempDir(), "archive")}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		r.ctx, r.publisher = ctx, r.Client(r.PublisherKey)
		r.check(os.Mkdir(r.folder, 0o700))
		test(r)
	})
}

func (r *rig) check(err error) {
	r.t.Helper()
	testkit.Check(r.t, err)
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for ; !holds(); time.Sleep(100 * time.Millisecond) {
		if r.ctx.Err() != nil {
			r.t.Fatal("it never came about that ", what)
		}
	}
}

func (r *rig) startArchiver(folder string) (stop func()) {
	job, err := archiving.New(&settings.Archive{Location: folder, Tail: "64KiB", SaveEvery: 2 * time.Second}, refresh.Config{
		Cluster: r.File, Credentials: r.Credentials(), Dir: r.t.TempDir(), Seams: refresh.Seams{DialOptions: r.DialOptions()},
		Logger: slog.New(slog.NewTextHandler(r.t.Output(), nil)),
	})
	r.check(err)
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = job.Beside(ctx, func(ctx context.Context) error { <-ctx.Done(); return nil }) })
	stop = sync.OnceFunc(func() { cancel(); running.Wait(); job.Close() })
	r.t.Cleanup(stop)
	return stop
}

func noteAt(offset uint64) client.Notification {
	return client.Notification{
		Service: fmt.Sprint("service-", offset%5), Type: client.ContextChange, Value: client.Text(fmt.Sprint(offset, strings.Repeat("v", 8<<10))),
	}
}

func (r *rig) publish(count int) (last client.Result) {
	r.t.Helper()
	for range count {
		r.published++
		var err error
		last, err = r.publisher.Publish(r.ctx, noteAt(r.published))
		r.check(err)
	}
	return last
}

// awaitRelease waits until every broker has dropped all but about the tail.
func (r *rig) awaitRelease() {
	r.t.Helper()
	before := r.View(1).Certified
	r.publish(12)
	for slot := 1; slot <= 4; slot++ {
		r.eventually("the brokers drop what is archived", func() bool { return r.View(slot).Held >= before })
	}
}

func (r *rig) refreshAll() {
	for slot := 1; slot <= 4; slot++ {
		r.Refresh(slot)
	}
}

func (r *rig) subscribe(reader *client.Client, query client.Query) *client.Subscription {
	r.t.Helper()
	subscription, err := reader.Subscribe(r.ctx, query)
	r.check(err)
	r.t.Cleanup(func() { subscription.Close() })
	return subscription
}

// expect reads every step'th notification from an offset up to the latest.
func (r *rig) expect(subscription *client.Subscription, from, step uint64) (first client.Delivery) {
	r.t.Helper()
	for offset := from; offset <= r.published; offset += step {
		d, err := subscription.Next(r.ctx)
		if err != nil || d.Offset != offset || d.Value != noteAt(offset).Value {
			r.t.Fatalf("offset %d came in place of %d: %v", d.Offset, offset, err)
		}
		if offset == from {
			first = d
		}
	}
	return first
}

func (r *rig) objects(suffix string) []string {
	names, err := filepath.Glob(filepath.Join(r.folder, "*", "*", "*"+suffix))
	r.check(err)
	return names
}

// audit checks a backup from a broker, and one from the archive alone. It returns their first record.
func (r *rig) audit() uint64 {
	r.t.Helper()
	size := r.View(1).Certified
	r.eventually("there is one save point, and it is recent", func() bool {
		saves := r.objects(".save")
		return len(saves) == 1 && saves[0][len(saves[0])-25:] >= fmt.Sprintf("%020d", size)
	})
	var online, saved bytes.Buffer
	r.check(consensus.ExportArchive(r.ctx, r.File, &peerapi.ArchiveAccess{Location: r.folder}, &saved))
	r.check(r.Client(r.AdminKey).Export(r.ctx, 2, &online))
	var first uint64
	for _, backup := range []*bytes.Buffer{&saved, &online} {
		ledger, err := audit.Open(r.ctx, r.File, bytes.NewReader(backup.Bytes()))
		r.check(err)
		if first = ledger.Summary.FirstRecord; ledger.Summary.Records < size || first > r.View(2).Floor {
			r.t.Fatalf("a backup holds records %d to %d of %d", first, ledger.Summary.Records, size)
		}
	}
	return first
}

func (r *rig) submit(request *signing.Request) *api.Receipt {
	r.t.Helper()
	config := &tls.Config{RootCAs: r.File.CertPool(), ServerName: signing.ServerName}
	connection, err := grpc.NewClient(r.File.Slots[0], append(r.DialOptions(), grpc.WithTransportCredentials(credentials.NewTLS(config)))...)
	r.check(err)
	defer connection.Close()
	reply, err := api.NewBrokerClient(connection).Submit(r.ctx, request.Wire, grpc.WaitForReady(true))
	r.check(err)
	if _, err := r.File.VerifyReceipt(reply.GetReceipt()); err != nil {
		r.t.Fatal(reply, err)
	}
	return reply.GetReceipt()
}

func TestHistoryOutlivesEveryBrokerWithTwoArchivers(t *testing.T) {
	virtually(t, nil, func(r *rig) {
		stream := signing.NewStreamID(time.Now())
		request, err := signing.SignRequest(r.PublisherKey, &api.RequestBody{
			Cluster: r.File.ID[:], Generation: 1, Stream: stream[:], Sequence: 1, Action: &api.RequestBody_Unsubscribe{Unsubscribe: &api.Unsubscribe{Name: "none"}},
		}, nil, 0)
		r.check(err)
		receipt := r.submit(request)
		r.publish(10)
		time.Sleep(time.Second)
		middle := time.Now()
		r.startArchiver(r.folder)
		r.startArchiver(r.folder)
		r.publish(10)
		r.awaitRelease()
		held := r.View(1).Held
		r.refreshAll()
		for slot := 1; slot <= 4; slot++ {
			if view := r.View(slot); view.Held < held || view.Floor != 0 {
				r.t.Fatalf("the newcomer in slot %d retains from %d and has copied from %d, before %d", slot, view.Floor, view.Held, held)
			}
		}

		first := r.expect(r.subscribe(r.publisher, client.Query{From: client.Beginning(), Proofs: true}), 1, 1)
		r.expect(r.subscribe(r.publisher, client.Query{From: client.AtOffset(7)}), 7, 1)
		r.expect(r.subscribe(r.publisher, client.Query{From: client.AtTime(middle)}), 11, 1)
		r.expect(r.subscribe(r.publisher, client.Query{From: client.Beginning(), Service: "service-3"}), 3, 5)
		_, err = r.publisher.Receipt(r.ctx, first)
		r.check(err)
		if again := r.submit(request); again.Index != receipt.Index {
			r.t.Fatalf("a retry has record %d, and the request %d", again.Index, receipt.Index)
		}
		if first := r.audit(); first != 0 {
			r.t.Fatalf("a backup starts at record %d", first)
		}
	})
}

func TestLiveTrafficNeedsNoStore(t *testing.T) {
	virtually(t, nil, func(r *rig) {
		stop := r.startArchiver(r.folder)
		began, admin := time.Now(), r.Client(r.AdminKey)
		r.publish(1)
		var live []*client.Subscription
		for _, query := range []client.Query{{From: client.AtOffset(1)}, {From: client.AtTime(began)}, {From: client.Beginning(), Name: "durable"}} {
			live = append(live, r.subscribe(admin, query))
		}
		r.publish(10)
		r.awaitRelease()
		for _, subscription := range live {
			r.expect(subscription, 1, 1)
		}

		// With no archiver to tell them of it, every read of the newcomers hangs.
		stop()
		r.refreshAll()
		const waiting = 4
		old := make(chan *client.Subscription, waiting)
		for range waiting {
			reader := r.Client(nil)
			go func() {
				subscription, _ := reader.Subscribe(r.ctx, client.Query{From: client.Beginning()})
				old <- subscription
			}()
		}
		time.Sleep(time.Second)
		held, from := r.View(1).Held, r.published+1
		r.publish(14)
		waited := time.Now()
		live = append(live, r.subscribe(admin, client.Query{From: client.AtOffset(from)}))
		for _, subscription := range live {
			r.expect(subscription, from, 1)
		}
		if time.Since(waited) > 5*time.Second || r.View(1).Held != held {
			r.t.Fatalf("live readers waited for %v, and the brokers hold from %d, not %d", time.Since(waited), r.View(1).Held, held)
		}
		if len(old) > 0 {
			r.t.Fatal("a reader of history did not wait")
		}

		r.startArchiver(r.folder)
		r.expect(<-old, 1, 1)
		r.awaitRelease()
	})
}

func TestASpoiltOrWrongStoreDeliversNothingAndReleasesNothing(t *testing.T) {
	virtually(t, nil, func(r *rig) {
		stop := r.startArchiver(r.folder)
		r.publish(6)
		r.awaitRelease()
		// The first brokers still have the records in memory.
		r.refreshAll()
		name := r.objects(".volume")[1]
		good, err := os.ReadFile(name)
		r.check(err)
		r.check(os.WriteFile(name, bytes.ReplaceAll(good, []byte("vvvv"), []byte("wwww")), 0o600))
		patience, cancel := context.WithTimeout(r.ctx, 3*time.Second)
		defer cancel()
		reader, err := r.publisher.Subscribe(patience, client.Query{From: client.Beginning()})
		for next := uint64(1); err == nil; next++ {
			var d client.Delivery
			if d, err = reader.Next(patience); err == nil && (next > 4 || d.Offset != next || d.Value != noteAt(next).Value) {
				r.t.Fatalf("offset %d is delivered altered, from a damaged volume, or in place of %d", d.Offset, next)
			}
		}
		if err := r.Client(r.AdminKey).Export(r.ctx, 1, new(bytes.Buffer)); err == nil || !strings.Contains(err.Error(), "damaged") {
			r.t.Fatal("a backup of a damaged archive: ", err)
		}
		r.check(os.WriteFile(name, good, 0o600))
		r.expect(r.subscribe(r.publisher, client.Query{From: client.Beginning()}), 1, 1)

		stop()
		listed, elsewhere := r.View(1).Certified, r.t.TempDir()
		stop = r.startArchiver(elsewhere)
		r.publish(16)
		time.Sleep(5 * time.Second)
		if written, _ := os.ReadDir(elsewhere); len(written) > 0 || r.View(1).Held > listed {
			r.t.Fatalf("another folder was used: it has %v, and the brokers hold from %d", written, r.View(1).Held)
		}
		stop()
		r.expect(r.subscribe(r.publisher, client.Query{From: client.Beginning()}), 1, 1)
	})
}

func TestAFalseCopyDoesNotReachTheArchive(t *testing.T) {
	virtually(t, nil, func(r *rig) {
		r.publish(8)
		r.StopRefresher()
		fired := r.Compromise(1, fault.Builtin()["poison-transfer"]())
		r.startArchiver(r.folder)
		r.awaitRelease()
		r.audit()
		if !fired() {
			r.t.Fatal("the liar was never asked")
		}
	})
}

func TestRetentionErasesTheArchive(t *testing.T) {
	virtually(t, &api.Retention{Bytes: 200 << 10}, func(r *rig) {
		r.startArchiver(r.folder)
		for range 4 {
			r.awaitRelease()
		}
		r.Refresh(1)
		r.Crash(2)
		r.Restart(2)
		r.awaitRelease()
		floor := r.audit()
		var first, end uint64
		_, err := fmt.Sscanf(filepath.Base(r.objects(".volume")[0]), "%d-%d-", &first, &end)
		r.check(err)
		if floor == 0 || first > floor || end <= floor || floor >= r.View(1).Held {
			r.t.Fatalf("the floor is %d, the oldest volume has records %d to %d, and the brokers hold from %d", floor, first, end, r.View(1).Held)
		}
		if _, err := r.publisher.Subscribe(r.ctx, client.Query{From: client.AtOffset(1)}); !errors.Is(err, client.ErrGap) {
			r.t.Fatal("an erased offset gives ", err)
		}
		reader := r.subscribe(r.publisher, client.Query{From: client.Beginning()})
		oldest, err := reader.Next(r.ctx)
		r.check(err)
		if kept := r.published - oldest.Offset + 1; kept < 20 || kept > 32 {
			r.t.Fatalf("200 KiB are %d notifications of 8 KiB", kept)
		}
		r.expect(reader, oldest.Offset+1, 1)
	})
}

// denyCheckpoints has a broker tell the archiver that it has none, and answer so slowly that each save point falls to it.
func (r *rig) denyCheckpoints(slot int) (fired func() bool) {
	r.StopRefresher()
	return r.Compromise(slot, fault.Func(func(intruder fault.Intruder, message *fault.Message) {
		switch message.Body.(type) {
		case *peerapi.TipReply:
			intruder.Sleep(2 * time.Second)
		case *peerapi.SnapshotPart:
			message.Drop = true
			intruder.Fired()
		}
	}))
}

func TestABrokerThatDeniesItsCheckpointHoldsNoSavePointBack(t *testing.T) {
	virtually(t, nil, func(r *rig) {
		r.startArchiver(r.folder)
		r.awaitRelease()
		r.awaitRelease()
		r.audit()
		fired := r.denyCheckpoints(1)
		r.eventually("the liar is asked", func() bool { r.publish(1); time.Sleep(time.Second); return fired() })
		r.publish(1)
		r.audit()
	})
}

func TestABrokerThatDeniesItsCheckpointLetsNoWrongLocationIn(t *testing.T) {
	virtually(t, nil, func(r *rig) {
		stop := r.startArchiver(r.folder)
		r.publish(6)
		r.awaitRelease()
		r.refreshAll()
		r.awaitRelease()
		stop()
		fired := r.denyCheckpoints(1)
		r.startArchiver(r.t.TempDir())
		r.eventually("the liar is asked", fired)
		time.Sleep(time.Second)
		r.expect(r.subscribe(r.publisher, client.Query{From: client.Beginning()}), 1, 1)
	})
}

func (r *rig) command(action api.Refresh_Action) uint64 {
	r.t.Helper()
	result, err := r.Client(r.AdminKey).Administer(r.ctx, &api.Command{Action: &api.Command_Refresh{Refresh: &api.Refresh{Action: action}}})
	r.check(err)
	return result.Offset
}

func (r *rig) awaitObeyed(command uint64) {
	r.t.Helper()
	r.eventually("the refresher reads the command", func() bool {
		status, err := r.publisher.Status(r.ctx)
		return err == nil && status.Report.GetWishesRead() == command
	})
}

func TestARestartedRefresherTakesCommandsWithoutTheStore(t *testing.T) {
	virtually(t, nil, func(r *rig) {
		stop := r.startArchiver(r.folder)
		r.awaitObeyed(r.command(api.Refresh_ACTION_PAUSE))
		r.publish(2)
		r.awaitRelease()
		stop()
		r.refreshAll()
		r.StopRefresher()
		missed := r.command(api.Refresh_ACTION_RESUME)
		r.StartRefresher()
		r.awaitObeyed(missed)
		r.Refresh(1)
		r.awaitObeyed(r.command(api.Refresh_ACTION_PAUSE))
	})
}

func TestARefresherReadsPastCommandsThatRetentionHasErased(t *testing.T) {
	virtually(t, &api.Retention{Bytes: 64 << 10}, func(r *rig) {
		r.StopRefresher()
		r.command(api.Refresh_ACTION_PAUSE)
		for size := r.View(1).Certified; r.View(1).Floor < size+1; time.Sleep(time.Second) {
			r.publish(4)
		}
		r.StartRefresher()
		r.awaitObeyed(r.command(api.Refresh_ACTION_RESUME))
	})
}

func TestNothingIsReleasedUntilAQuorumCanReadIt(t *testing.T) {
	virtually(t, nil, func(r *rig) {
		r.StopRefresher()
		var reachable atomic.Bool
		for slot := 1; slot <= 2; slot++ {
			r.Compromise(slot, fault.Func(func(_ fault.Intruder, message *fault.Message) {
				if _, connects := message.Body.(*peerapi.ConnectRequest); connects {
					message.Drop = !reachable.Load()
				}
			}))
		}
		r.startArchiver(r.folder)
		r.publish(14)
		time.Sleep(5 * time.Second)
		if written, held := len(r.objects(".volume")), r.View(3).Held; written != 1 || held != 0 {
			r.t.Fatalf("%d volumes are written, and the brokers hold from %d", written, held)
		}
		reachable.Store(true)
		r.awaitRelease()
	})
}
