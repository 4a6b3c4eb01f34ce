package e2e

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

const clockYear = 366 * 24 * time.Hour

// A clockConn lets a synctest bubble talk to a real socket. It polls, because the
// bubble's clock stands still while any goroutine in it waits for the network.
type clockConn struct{ *net.TCPConn }

func (c clockConn) Read(p []byte) (n int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	const pause = 2 * time.Millisecond
	for {
		if closed := raw.Read(func(fd uintptr) bool { n, err = syscall.Read(int(fd), p); return true }); closed != nil {
			return 0, closed
		}
		switch {
		case err == nil && n == 0:
			return 0, io.EOF
		case !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR):
			return max(n, 0), err
		}
		// Polling no descriptor is a sleep on the real clock, which keeps the bubble's from running away.
		_, _ = unix.Poll(nil, int(pause.Milliseconds()))
		time.Sleep(pause)
	}
}

// clockPublish publishes from a client whose own clock is out by skew.
func clockPublish(t *testing.T, cluster *testbed.Cluster, skew, timeout time.Duration) (result client.Result, err error) {
	skewed := time.Now().Add(skew)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(skewed))
		c, newErr := client.New(cluster.File, client.Options{Key: cluster.PublisherKey, Timeout: timeout, DialOptions: []grpc.DialOption{
			grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) {
				conn, err := net.Dial("tcp", address)
				if err != nil {
					return nil, err
				}
				return clockConn{conn.(*net.TCPConn)}, nil
			}),
		}})
		storageCheck(t, newErr)
		result, err = c.Publish(t.Context(), client.Notification{Service: "skewed", Type: client.ServiceChange, Value: client.Number(1), Occurred: skewed})
		storageCheck(t, c.Close())
		time.Sleep(time.Minute)
	})
	return result, err
}

func TestAPublishersClockNeverSetsLedgerTime(t *testing.T) {
	t.Parallel()
	cluster := testbed.Start(t, testbed.Options{})
	c := cluster.Client(cluster.PublisherKey)
	receipts := storagePublish(t, c, "before", 1, 10)
	honest := func(publish func() (client.Result, error)) {
		t.Helper()
		began := time.Now()
		result, err := publish()
		if err != nil || result.Time.Before(began) || result.Time.After(time.Now()) {
			t.Fatalf("a notification of %v is dated %v (%v)", began, result.Time, err)
		}
	}
	for _, sign := range []time.Duration{-1, 1} {
		honest(func() (client.Result, error) { return clockPublish(t, cluster, sign*12*time.Hour, devtest.Patience) })
		honest(func() (client.Result, error) {
			return c.Publish(t.Context(), client.Notification{Service: "s", Type: client.ServiceChange, Value: client.Number(1), Occurred: time.Now().Add(sign * clockYear)})
		})
		// So far out, the client cannot tell a live certificate from an expired one, and must say so.
		storageAwait(t, "the error names the clock", func() bool {
			result, err := clockPublish(t, cluster, sign*clockYear, 300*time.Millisecond)
			if result.Outcome != client.Unsent {
				t.Fatalf("a client that is a year out got %v, %v", result.Outcome, err)
			}
			return strings.Contains(err.Error(), "current time")
		})
	}
	storageExpect(t, c, client.Beginning(), append(receipts, storagePublish(t, c, "after", 1, 10)...))
}

func TestALeadersClockNeitherMovesLedgerTimeNorErases(t *testing.T) {
	t.Parallel()
	for _, behaviour := range []string{"clock-ahead", "clock-behind"} {
		t.Run(behaviour, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// One block from an hour ahead would erase everything.
				cluster := testbed.StartVirtual(t, testbed.Options{Retention: &api.Retention{AgeSeconds: 1800}})
				c := cluster.Client(cluster.PublisherKey)
				receipts := storagePublish(t, c, "before", 2, 10)
				leader := cluster.Leader()
				storageAwait(t, "the leader's clock is out", cluster.Compromise(leader, fault.Builtin()[behaviour]()))
				skewed := time.Now()
				storageAwait(t, "ledger time follows honest clocks again", func() bool {
					last := storagePublish(t, c, "during", 1, 10)[0]
					if last.Time.Before(receipts[len(receipts)-1].Time) || last.Time.After(time.Now()) {
						t.Fatalf("at %v ledger time went from %v to %v", time.Now(), receipts[len(receipts)-1].Time, last.Time)
					}
					receipts = append(receipts, last)
					return last.Time.After(skewed)
				})
				receipts = append(receipts, storagePublish(t, c, "after", 2, 10)...)
				storageExpect(t, c, client.Beginning(), receipts)

				// Two wrong clocks at once would be more than f.
				cluster.Refresh(leader)
				// A follower whose clock is out must still replay and erase as the others do.
				since := receipts[len(receipts)-2].Time
				expected := receipts[slices.IndexFunc(receipts, func(r *client.Receipt) bool { return !r.Time.Before(since) }):]
				storageAwait(t, "a follower's clock is out", cluster.Compromise(cluster.Leader()%4+1, fault.Builtin()["clock-ahead"]()))
				for slot := 1; slot <= 4; slot++ {
					clockReplay(t, c, slot, since, expected)
				}
				admin := cluster.Client(cluster.AdminKey)
				proposal, err := admin.Propose(t.Context(), &api.Command{Action: &api.Command_SetRetention{SetRetention: &api.Retention{AgeSeconds: 1}}})
				storageCheck(t, err)
				_, err = admin.Enact(t.Context(), proposal)
				storageCheck(t, err)
				storageAwait(t, "all brokers have erased the same records", func() bool {
					status, err := c.Status(t.Context())
					return err == nil && !slices.ContainsFunc(status.Brokers, func(b client.BrokerStatus) bool {
						return b.Head.GetFloor() == 0 || b.Head.GetFloor() != status.Brokers[0].Head.GetFloor()
					})
				})
				storageAwait(t, "replaying what is erased is a gap", func() bool {
					_, err := storageRead(t, c, client.AtTime(since))
					return errors.Is(err, client.ErrGap)
				})
			})
		})
	}
}

func clockReplay(t *testing.T, c *client.Client, source int, since time.Time, expected []*client.Receipt) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), devtest.Patience)
	defer cancel()
	subscription, err := c.Subscribe(ctx, client.Query{From: client.AtTime(since), To: client.Now(), Source: source, OnNotice: func(notice client.Notice) {
		if notice.Kind == client.Lied {
			t.Errorf("the brokers disagree: %v", notice)
		}
	}})
	storageCheck(t, err)
	defer subscription.Close()
	var offsets []uint64
	for delivery, err := range subscription.All(ctx) {
		storageCheck(t, err)
		offsets = append(offsets, delivery.Offset)
	}
	if !slices.EqualFunc(offsets, expected, func(offset uint64, r *client.Receipt) bool { return offset == r.Offset }) {
		t.Fatalf("slot %d replayed the offsets %v, for %d from %d", source, offsets, len(expected), expected[0].Offset)
	}
}
