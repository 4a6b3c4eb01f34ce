package renew

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/hook"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/schedule"
)

// A world is a cloud and a service on it, in virtual time. It fails the test whenever a removal does harm.
type world struct {
	cloud.Cloud
	t      *testing.T
	config Config

	mu      sync.Mutex
	servers map[string]cloud.Server
	// joined holds when each of the service's own members has caught up.
	joined    map[string]time.Time
	broken    map[string]bool
	announced map[string]bool
	removed   []string
	// meddle may answer a call instead, or after making it.
	meddle func(verb, instance string, call func() string) (string, error)
	kill   context.CancelFunc
}

var errFailed = errors.New("it failed")

func inWorld(t *testing.T, test func(t *testing.T, w *world)) {
	for _, deleteFirst := range []bool{false, true} {
		t.Run(fmt.Sprint("delete first ", deleteFirst), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := &world{t: t, servers: map[string]cloud.Server{}, joined: map[string]time.Time{}, broken: map[string]bool{}, announced: map[string]bool{}}
				w.config = Config{
					Name: "queue", Members: 3, Cloud: w, Dir: t.TempDir(), DeleteFirst: deleteFirst, Start: "serve",
					Healthy: []string{"healthy"}, Join: []string{"join"}, Leave: []string{"leave"},
					Schedule: schedule.Settings{Interval: 10 * time.Minute}, Timeouts: Timeouts{Poll: time.Minute, Boot: 5 * time.Minute},
					Announce: func(ctx context.Context, done Replacement) error {
						_, err := w.do(ctx, "announce", done.Instance, func() string { w.announced[done.Instance] = true; return "" })
						return err
					},
				}
				test(t, w)
			})
		})
	}
}

func (w *world) do(ctx context.Context, verb, instance string, call func() string) (string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil {
		return "", ctx.Err()
	} else if w.meddle != nil {
		return w.meddle(verb, instance, call)
	}
	return call(), nil
}

func (w *world) Boot(ctx context.Context, spec cloud.Spec) (server cloud.Server, err error) {
	name := spec.Broker.Instance
	if strings.HasPrefix(spec.Zone, "full") {
		return server, errFailed
	}
	_, err = w.do(ctx, "boot", name, func() string {
		server = cloud.Server{Instance: name, Slot: int(spec.Broker.Slot), State: cloud.Running, PeerAddress: name + ":1", Created: time.Now(), Image: spec.Image}
		if w.servers[name], w.broken[name] = server, spec.Image == "bad"; len(w.servers) > w.config.Members+mostLeftOver+1 {
			w.t.Errorf("there are %d servers", len(w.servers))
		}
		return ""
	})
	return server, err
}

func (w *world) List(ctx context.Context) (servers []cloud.Server, err error) {
	_, err = w.do(ctx, "list", "", func() string { servers = slices.Collect(maps.Values(w.servers)); return "" })
	return servers, err
}

func (w *world) Delete(ctx context.Context, name string) error {
	_, err := w.do(ctx, "delete", name, func() string {
		if _, member := w.joined[name]; member {
			w.t.Errorf("%s was deleted before it left", name)
		}
		delete(w.servers, name)
		return ""
	})
	return err
}

func (w *world) well(name string) bool {
	ready, member := w.joined[name]
	return member && !w.broken[name] && !time.Now().Before(ready)
}

func (w *world) healthy() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.joined)), func(name string) bool { return !w.well(name) })
}

func (w *world) runHook(call hook.Call, ctx context.Context) ([]byte, error) { //nolint:revive // It has the shape of hook.Call.Run.
	name, alone := strings.TrimPrefix(call.Env[0], "TOCSIN_INSTANCE="), slices.Contains(call.Env, "TOCSIN_PEERS=")
	output, err := w.do(ctx, call.Command[0], name, func() string {
		switch _, member := w.joined[name]; {
		case call.Command[0] == "join" && !member:
			if alone && len(w.joined) > 0 {
				w.t.Errorf("%s founds a second service", name)
			}
			w.joined[name] = time.Now().Add(30 * time.Second)
		case call.Command[0] == "leave" && member:
			least := w.config.Members
			if w.config.DeleteFirst {
				least--
			}
			if left := len(w.healthy()) - 1; w.well(name) && left < least {
				w.t.Errorf("the healthy %s was removed, which leaves %d", name, left)
			}
			delete(w.joined, name)
			w.removed = append(w.removed, name)
		case w.well(name):
			return "healthy\n"
		}
		return "unhealthy: not ready\n"
	})
	return []byte(output), err
}

// runFor returns early if the process is killed.
func (w *world) runFor(span time.Duration) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), span)
	defer cancel()
	w.kill = cancel
	testkit.Check(w.t, run(ctx, w.config, w.runHook))
}

// settle stops the schedule and the meddling, and expects a whole service with nothing left over.
func (w *world) settle() []string {
	w.t.Helper()
	interval := w.config.Schedule.Interval
	w.meddle, w.config.Schedule.Interval = nil, 0
	w.runFor(15 * time.Minute)
	w.config.Schedule.Interval = interval
	status, err := ReadStatus(w.config.Dir)
	if n := w.config.Members; len(w.healthy()) != n || len(w.joined) != n || len(w.servers) != n || len(status.Servers) != n || !status.Healthy {
		w.t.Fatalf("%d healthy, %d joined, %d servers; %+v (%v)", len(w.healthy()), len(w.joined), len(w.servers), status, err)
	}
	return w.healthy()
}

func TestAKillAtEachStepLeaksNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		// Each call that changes anything is cut short twice, before and after its effect, from the founding on.
		tries := map[string]int{}
		w.meddle = func(verb, instance string, call func() string) (string, error) {
			if tries[verb+instance]++; verb == "list" || verb == "healthy" || tries[verb+instance] > 2 {
				return call(), nil
			} else if tries[verb+instance] == 2 {
				call()
			}
			w.kill()
			return "", errFailed
		}
		for began := time.Now(); len(w.removed) < 6; w.runFor(15 * time.Minute) {
			if time.Since(began) > 3*time.Hour {
				t.Fatalf("only %d were replaced", len(w.removed))
			}
		}
		for _, member := range w.settle() {
			if !w.announced[member] {
				t.Errorf("%s was not announced", member)
			}
		}
	})
}

func TestABrokenHookRemovesNoHealthyMember(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		members := w.settle()
		for _, fault := range []struct {
			verb, only, output string
			err                error
		}{
			{verb: "healthy", err: errFailed},
			{verb: "healthy", output: "unhealthy"},
			{verb: "healthy", only: members[1], output: "unhealthy", err: context.DeadlineExceeded},
			{verb: "healthy", only: members[1], output: "<html>healthy"},
			{verb: "healthy", only: members[1], output: "healthy: false"},
			{verb: "healthy", only: members[1]},
			{verb: "list", err: errFailed},
		} {
			w.meddle = func(verb, instance string, call func() string) (string, error) {
				if verb == fault.verb && (fault.only == "" || fault.only == instance) {
					return fault.output, fault.err
				}
				return call(), nil
			}
			w.runFor(40 * time.Minute)
			if status, _ := ReadStatus(w.config.Dir); len(w.removed) > 0 || status.Waiting == "" {
				t.Fatalf("%+v: removed %v, waiting for %q", fault, w.removed, status.Waiting)
			}
		}
	})
}

func TestAStepThatAlwaysFailsLeaksNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, failing := range []string{"boot", "join", "leave", "delete", "announce"} {
			w.settle()
			w.meddle = func(verb, _ string, call func() string) (string, error) {
				if verb == failing {
					return "", errFailed
				}
				return call(), nil
			}
			w.runFor(time.Hour)
			if status, _ := ReadStatus(w.config.Dir); !strings.Contains(status.LastError, errFailed.Error()) {
				t.Errorf("%s: the status is %+v", failing, status)
			}
		}
		w.settle()
	})
}

func TestAMemberThatDiesDuringAReplacementGoesFirst(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		members := w.settle()
		w.meddle = func(verb, _ string, call func() string) (string, error) {
			// The first slot's turn is in the journal, and nothing has been done about it yet.
			if journal, _ := os.ReadFile(w.config.Dir + "/journal.json"); verb == "list" && strings.Contains(string(journal), "candidate") {
				w.broken[members[2]] = true
			}
			return call(), nil
		}
		w.runFor(25 * time.Minute)
		if len(w.removed) < 2 || !slices.Contains(w.removed[:2], members[2]) {
			t.Errorf("of %v it removed %v", members, w.removed)
		}
		w.settle()
	})
}

func TestRandomFailures(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.settle()
		random := rand.New(rand.NewPCG(1, 2))
		w.meddle = func(verb, _ string, call func() string) (string, error) {
			if verb == "healthy" {
				// These run at once, in no fixed order, and would make the draws differ from run to run.
				return call(), nil
			}
			switch random.IntN(12) {
			case 0:
				return "", errFailed
			case 1:
				return call(), errFailed
			}
			return call(), nil
		}
		if w.runFor(3 * time.Hour); len(w.removed) < 6 {
			t.Errorf("only %d were replaced", len(w.removed))
		}
		w.settle()
	})
}

func TestABadImageIsGivenUp(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.config.Schedule.Images = []string{"good"}
		w.settle()
		w.config.Schedule.Images, w.config.Schedule.Interval = []string{"bad"}, 0
		if w.runFor(time.Hour); len(w.healthy()) != 3 || len(w.servers) != 3 {
			t.Errorf("%d healthy of %d", len(w.healthy()), len(w.servers))
		}
	})
}

func TestALostOrOldJournalRemovesNobody(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		members, oldDir := w.settle(), w.config.Dir
		w.config.Dir = t.TempDir()
		if adopted := w.settle(); !slices.Equal(adopted, members) {
			t.Fatalf("%v became %v", members, adopted)
		}
		w.runFor(45 * time.Minute)
		members, w.config.Dir = w.settle(), oldDir
		if w.runFor(30 * time.Minute); !slices.Equal(w.healthy(), members) {
			t.Errorf("%v became %v", members, w.healthy())
		}
		w.config.Name = "other"
		testkit.WantError(t, Run(t.Context(), w.config), "not that of a service named other")
	})
}

func TestAStrayIsDeleted(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.settle()
		w.servers["stray"] = cloud.Server{Instance: "stray", State: cloud.Stopped}
		w.settle()
	})
}

func TestTheZoneWithRoomIsFound(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.config.Schedule.Zones = []string{"full", "full too", "roomy"}
		if w.runFor(2 * time.Hour); len(w.removed) < 3 {
			t.Errorf("only %d were replaced", len(w.removed))
		}
	})
}
