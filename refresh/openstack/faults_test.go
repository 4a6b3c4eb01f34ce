package openstack

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/refresh/openstack/internal/fakestack"
)

// atEachCall runs try with a new driver and a fault at the first call of a refresh, then at the second,
// and so on. Soft delete is on, for the longer way round. Cutting the context stands for killing the process.
func atEachCall(t *testing.T, fault fakestack.Fault, kill bool, try func(ctx context.Context, f *fixture)) {
	t.Parallel()
	for target := 1; ; target++ {
		f := newFixture(t).serving()
		f.stack.With(func(s *fakestack.State) { s.SoftDelete = true })
		f.Cloud = mustCloud(t, f.config, 1, quickPace)
		ctx, cancel := context.WithCancel(t.Context())
		calls := 0
		f.intercept(func(call string) fakestack.Fault {
			if calls++; calls != target {
				return fakestack.Fault{}
			}
			t.Logf("call %d: %s", target, call)
			if kill {
				cancel()
			}
			return fault
		})
		try(ctx, f)
		cancel()
		f.intercept(nil)
		if calls < target {
			if target < 30 {
				t.Fatalf("a refresh made only %d calls", calls)
			}
			return
		}
	}
}

func TestRefreshRidesOutOneFaultAtAnyCall(t *testing.T) {
	for name, fault := range map[string]fakestack.Fault{
		"503":          {Status: http.StatusServiceUnavailable},
		"429":          {Status: http.StatusTooManyRequests, RetryAfter: "0"},
		"lost request": {LoseRequest: true},
		"lost reply":   {LoseReply: true},
	} {
		t.Run(name, func(t *testing.T) {
			atEachCall(t, fault, false, func(ctx context.Context, f *fixture) {
				must(f.t, replace(ctx, f.Cloud, "new", "old"))
				f.wantOnly("new")
			})
		})
	}
}

func TestKilledAfterAnyCall(t *testing.T) {
	lost := fakestack.Fault{LoseReply: true}
	t.Run("and resumed", func(t *testing.T) {
		atEachCall(t, lost, true, func(ctx context.Context, f *fixture) {
			_ = replace(ctx, f.Cloud, "new", "old") // killed
			must(f.t, replace(f.t.Context(), mustCloud(f.t, f.config, 1, quickPace), "new", "old"))
			f.wantOnly("new")
		})
	})
	t.Run("and its strays removed", func(t *testing.T) {
		atEachCall(t, lost, true, func(ctx context.Context, f *fixture) {
			_ = replace(ctx, f.Cloud, "new", "old") // killed
			restarted, holder := mustCloud(f.t, f.config, 1, quickPace), ""
			list, err := restarted.List(f.t.Context())
			must(f.t, err)
			for _, server := range list {
				if server.HoldsAddress {
					holder = server.Instance
				} else {
					must(f.t, restarted.Delete(f.t.Context(), server.Instance))
				}
			}
			f.wantOnly(holder)
		})
	})
}

func TestAnyMixOfFaultsLeaksNothing(t *testing.T) {
	t.Parallel()
	kinds := append(make([]fakestack.Fault, 4), fakestack.Fault{Status: http.StatusInternalServerError},
		fakestack.Fault{Status: http.StatusUnauthorized}, fakestack.Fault{LoseRequest: true}, fakestack.Fault{LoseReply: true})
	schedules := rapid.SliceOfN(rapid.SampledFrom(kinds), 80, 80)
	for seed := range 30 {
		faults := schedules.Example(seed)
		f := newFixture(t).serving()
		f.stack.With(func(s *fakestack.State) { s.SoftDelete, s.IgnoreFilters = seed%2 == 0, seed%3 == 0 })
		f.intercept(func(string) (fault fakestack.Fault) {
			if len(faults) > 0 {
				fault, faults = faults[0], faults[1:]
			}
			return fault
		})
		for failures := 0; replace(t.Context(), f.Cloud, "new", "old") != nil; failures++ {
			if failures > 80 {
				t.Fatalf("seed %d: the refresh fails although the faults are over", seed)
			}
		}
		f.wantOnly("new")
	}
}

func TestLastingOutageIsReportedAfterAFewTries(t *testing.T) {
	f := newFixture(t).serving()
	calls := 0
	f.intercept(func(string) fakestack.Fault {
		calls++
		return fakestack.Fault{Status: http.StatusServiceUnavailable, Message: "down for maintenance"}
	})
	wantError(t, f.boot("new"), "list servers: down for maintenance (503 Service Unavailable)")
	f.cleanUp()
	if calls != maxAttempts {
		t.Fatalf("%d calls, want %d", calls, maxAttempts)
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.inject(listServers, 1, fakestack.Fault{Status: http.StatusTooManyRequests, RetryAfter: "1"})
	start := time.Now()
	wantList(t, f.Cloud)
	if waited := time.Since(start); waited < time.Second {
		t.Fatalf("asked again after %v", waited)
	}
}

func TestRequestThatHangsHasADeadline(t *testing.T) {
	f := newFixture(t)
	impatient := quickPace
	impatient.request = 20 * time.Millisecond
	f.inject("", -1, fakestack.Fault{Hang: true})
	_, err := mustCloud(t, f.config, 1, impatient).List(t.Context())
	wantError(t, err, "log in: no reply")
}

func TestTokenExpires(t *testing.T) {
	f := newFixture(t).serving()
	f.stack.With(func(s *fakestack.State) { clear(s.Tokens) })
	wantList(t, f.Cloud, "old running address")

	f.stack.With(func(s *fakestack.State) {
		for token := range s.Tokens {
			s.Tokens[token] = true // during the build
		}
	})
	must(t, f.boot("new"))
}

func TestDeletedCredentialIsNotTakenForADeletedServer(t *testing.T) {
	f := newFixture(t).serving()
	f.stack.With(func(s *fakestack.State) {
		s.Intercept = func(call string) fakestack.Fault {
			if strings.HasPrefix(call, "DELETE") {
				clear(s.Tokens)
				s.CredentialDeleted = true
			}
			return fakestack.Fault{}
		}
	})
	wantError(t, f.Delete(t.Context(), "old"), "delete a server: log in again: Could not find Application Credential")
	f.wantOnly("old")
	_, err := mustCloud(t, f.config, 1, quickPace).List(t.Context())
	wantError(t, err, "has the application credential been deleted?")
}

func TestErrorsAreFitToPublish(t *testing.T) {
	f := newFixture(t).serving()
	echo := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("the token ", 20)))
	message := fmt.Sprintf("Invalid\x1b[2J\nuser_data. Value: %s. %s", echo, strings.Repeat("and so on ", 1000))
	f.inject(createServer, 1, fakestack.Fault{Status: http.StatusBadRequest, Message: message})
	err := f.boot("new")
	wantError(t, err, "create a server: Invalid [2J user_data. Value: [omitted]. and so on", "(400 Bad Request)")
	if len(err.Error()) > 2*maxReasonRunes || strings.Contains(err.Error(), f.stack.URL) {
		t.Fatalf("too much is said: %v", err)
	}
}
