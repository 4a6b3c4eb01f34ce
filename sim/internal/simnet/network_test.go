package simnet

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
)

func listen(t *testing.T, h *Host) net.Listener {
	t.Helper()
	l, err := h.Listen("service:1")
	testkit.Check(t, err)
	return l
}

func connect(t *testing.T, from *Host, to net.Listener) (caller, callee net.Conn) {
	t.Helper()
	caller, err := from.Dial(t.Context(), "service:1")
	testkit.Check(t, err)
	if callee, err = to.Accept(); err != nil {
		t.Fatal(err)
	}
	return caller, callee
}

func wantReset(t *testing.T, c net.Conn) {
	t.Helper()
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("read gave %v, not a reset", err)
	}
}

func TestDataWaitsOutPartitionAndDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		a, b := n.Host("a", Link{Side: 1, Delay: time.Minute}), n.Host("b", Link{})
		caller, callee := connect(t, a, listen(t, b))
		b.SetLink(Link{Side: 2})
		start := time.Now()
		_, _ = io.WriteString(caller, "first ")
		_ = callee.SetDeadline(start.Add(time.Hour))
		if _, err := callee.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a read across the partition gave %v", err)
		}
		_ = callee.SetDeadline(time.Time{})
		_, _ = io.WriteString(caller, "second")
		caller.Close()
		b.SetLink(Link{})
		if text, err := io.ReadAll(callee); string(text) != "first second" || err != nil || time.Since(start) != time.Hour+time.Minute {
			t.Fatalf("read %q, %v after %v", text, err, time.Since(start))
		}
	})
}

func TestAddressMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		client, successor := n.Host("client", Link{}), n.Host("new", Link{})
		before, after := listen(t, n.Host("old", Link{})), listen(t, successor)
		n.Float("service:1", "old")
		caller, _ := connect(t, client, before)
		n.Float("service:1", "new")
		wantReset(t, caller)
		caller, _ = connect(t, client, after)
		successor.Off()
		wantReset(t, caller)
		if _, err := client.Dial(t.Context(), "service:1"); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("dialling a host that is off gave %v", err)
		}
	})
}

func TestCallerFindsTheTwinOnItsSide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		client := n.Host("client", Link{Side: 1})
		first, second := listen(t, n.Host("twin", Link{Side: 1})), listen(t, n.Host("twin", Link{Side: 2}))
		caller, _ := connect(t, client, first)
		client.SetLink(Link{Side: 2})
		wantReset(t, caller)
		connect(t, client, second)
	})
}
