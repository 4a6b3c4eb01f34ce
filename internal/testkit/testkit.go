// Package testkit holds what the tests of many packages need: failing on an error, polling, and finding a port or a program.
// It imports nothing of Tocsin's, so any test can use it. No program that ships may import it.
package testkit

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// A T is a test, a benchmark, or one run of a property.
type T interface {
	Helper()
	Fatal(...any)
}

// Check ends the test if there is an error.
func Check(t T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// Got takes the results of a call, and then the test to end if it failed: Got(os.ReadFile(path))(t).
func Got[V any](value V, err error) func(T) V {
	return func(t T) V {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Must panics if there is an error. It is for code that has no test at hand.
func Must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// WantError ends the test unless there is an error that holds each of the parts.
func WantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one that says %q", err, part)
		}
	}
}

// A Poll says how often to look, and when to give up.
type Poll struct{ Every, Patience time.Duration }

// Until waits for a condition, and ends the test if it does not come about.
func (p Poll) Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(p.Every) {
		if time.Since(began) > p.Patience {
			t.Fatalf("waited %v in vain until %s", p.Patience, what)
		}
	}
}

// Await waits until look returns want, and otherwise ends the test with what it last saw.
func Await[V comparable](t testing.TB, p Poll, want V, look func() V) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(p.Every) {
		if got := look(); got == want {
			return
		} else if time.Since(began) > p.Patience {
			t.Fatalf("got  %v\nwant %v", got, want)
		}
	}
}

// FreeAddress returns an address on 127.0.0.1 that nothing listened on just now.
func FreeAddress(t T) string {
	listener := Got(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return listener.Addr().String()
}

// Program returns the path of the first of these that is installed. If none is, it skips the test, unless TOCSIN_REQUIRE_PROGRAMS is set.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("TOCSIN_REQUIRE_PROGRAMS") != "" {
		t.Fatalf("%s is not installed", names[0])
	}
	t.Skipf("%s is not installed", names[0])
	return ""
}
