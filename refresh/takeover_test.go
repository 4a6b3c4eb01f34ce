package refresh_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

func (r *rig) expectRefusal(text string) {
	r.t.Helper()
	if err := r.refusal(); !strings.Contains(err, text) {
		r.t.Errorf("the refresher ended with %q, which does not mention %q", err, text)
	}
}

func TestJournalLostAtEachStep(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		for i, step := range []refresh.EventKind{refresh.Enrolled, refresh.Wedged, refresh.Chosen, refresh.Installed, refresh.Certified} {
			life := r.current
			set(&r.onEvent, func(e refresh.Event) bool { return e.Kind == step })
			r.ask(i%4 + 1)
			r.eventually("the refresher is killed", func() bool { return wait.Closed(life.ended) })
			r.onEvent.Store(nil)
			r.config.Dir = t.TempDir()
			r.expectRefusal("tocsin delegate")
			r.config.Credentials = r.delegate(uint64(i+2), nil)
			if r.start().roster().Delegation.Serial != uint64(i+2) {
				t.Fatal("the new delegation has no roster")
			}
		}
		r.refresh(1)
		finish()
	})
}

func TestTakeoverWaitsForAllButF(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		r.current.kill()
		apart := []string{r.member(1), r.member(2)}
		r.moveTo(1, apart...)
		r.config.Dir, r.config.Credentials, r.config.Timeouts.Stall = t.TempDir(), r.delegate(2, nil), time.Second
		r.launch()
		r.eventually("it says whom it waits for", func() bool { return strings.Contains(r.report().GetActivity(), apart[0]) })
		r.expectNone(refresh.Fenced, "")
		r.moveTo(0, apart[0])
		r.await(refresh.Fenced, "")
		r.load()()
	})
}

// A listingCloud lets something happen after each listing has been made, and before it is returned.
type listingCloud struct {
	cloud.Cloud
	listed func()
}

func (c listingCloud) List(ctx context.Context) ([]cloud.Server, error) {
	defer c.listed()
	return c.Cloud.List(ctx)
}

func TestTakeoverListsTheCloudAgainAfterFencing(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		r.current.kill()
		// The earlier refresher's last boot takes effect too late for the first listing.
		r.config.Cloud = listingCloud{r.world, sync.OnceFunc(func() {
			must(r.Boot(t.Context(), cloud.Spec{Image: brokenImage, Broker: &peerapi.BrokerConfig{Instance: strayName, Slot: 1, ClusterFile: string(must(r.cluster.Encode()))}}))
		})}
		r.config.Dir, r.config.Credentials = t.TempDir(), r.delegate(2, nil)
		// A call that takes time, as a real one does, ends after the listing that led to it.
		set(&r.meddle, func(_ string, _, _ any, send func() error) error {
			time.Sleep(time.Millisecond)
			return send()
		})
		set(&r.onEvent, func(e refresh.Event) bool {
			if e.Kind == refresh.Fenced {
				state, _ := r.journalled(r.config.Dir)
				if !slices.ContainsFunc(state.Instances, func(known *journal.Instance) bool { return known.Name == strayName }) {
					t.Error("it chose a roster by a listing from before the brokers were fenced")
				}
			}
			return false
		})
		r.start().await(refresh.Fenced, "")
	})
}

func TestTakeoverStartsAgainIfItMissedARosterThatBlocksItsWedge(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).withoutViews().start()
		r.load()()
		ahead, dying, old := r.member(2), r.member(3), r.current
		var installed, fenced atomic.Bool
		set(&r.meddle, func(instance string, request, _ any, send func() error) error {
			if _, install := request.(*peerapi.InstallRequest); !install {
				return send()
			} else if instance == ahead {
				// Only the refresher reaches it, so that its peers do not learn the roster from it.
				r.moveTo(1, ahead, theRefresher)
				installed.Store(send() == nil)
			}
			return errors.New("lost")
		})
		r.ask(1)
		r.eventually("one member has the next roster", installed.Load)
		old.kill()
		r.moveTo(0, theRefresher)
		set(&r.meddle, func(instance string, request, _ any, send func() error) error {
			if _, wedge := request.(*peerapi.WedgeRequest); wedge && instance == dying {
				return errors.New("lost")
			}
			return send()
		})
		set(&r.onEvent, func(e refresh.Event) bool {
			fenced.Store(fenced.Load() || e.Kind == refresh.Fenced && r.roster().Epoch == 1)
			return false
		})
		r.config.Dir, r.config.Credentials = t.TempDir(), r.delegate(2, nil)
		r.launch()
		r.eventually("it has adopted the first epoch", fenced.Load)
		r.moveTo(0, ahead)
		r.eventually("it signs a roster of its own", func() bool { return r.roster().Delegation.Serial == 2 })
		r.meddle.Store(nil)
		r.settle()
		r.load()()
	})
}

func TestNewDelegationFencesARefresherThatStillRuns(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		old, oldConfig := r.current, r.config
		// The rig's checks of cloud calls now go by the new journal, so any that the old refresher made would fail the test.
		r.config.Dir, r.config.Credentials = t.TempDir(), r.delegate(2, nil)
		r.start().refresh(2)
		r.eventually("the old refresher ends", func() bool { return wait.Closed(old.ended) })
		if !strings.Contains(fmt.Sprint(old.err), "superseded by 2") {
			t.Errorf("it ended with %v", old.err)
		}
		finish()
		r.current.kill()
		r.config.Credentials = oldConfig.Credentials
		r.expectRefusal("serial 2")
	})
}

func TestRotationKeepsTheJournal(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		r.refresh(1)
		r.current.kill()
		before := r.roster()
		r.config.Credentials = r.delegate(7, nil)
		after := r.start().roster()
		if after.Delegation.Serial != 7 || after.Epoch <= before.Epoch || r.report().Replacements == 0 {
			t.Errorf("epoch %d of delegation %d follows epoch %d", after.Epoch, after.Delegation.Serial, before.Epoch)
		}
		finish()
	})
}

func TestWrongCredentialsAreNamedAndDoNoHarm(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Credentials = r.delegate(5, r.config.Credentials.Genesis)
		r.start().current.kill()
		right, now := r.config, time.Now()
		r.config.Credentials = must(r.root.Delegate(signing.Terms{Serial: 6, Generation: 2, Issued: now, Expires: now.Add(time.Hour)}))
		r.expectRefusal("tocsin delegate --generation 1")

		r.config.Dir, r.config.Credentials, r.config.Timeouts.Stall = t.TempDir(), r.delegate(4, nil), time.Second
		r.launch()
		r.eventually("it names the serial to exceed", func() bool { return strings.Contains(r.report().GetActivity(), "superseded by 5") })
		r.current.kill()

		r.config = right
		r.start().refresh(1)
	})
}

func TestClusterServesAgainAfterItsDelegationHasExpired(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		r.load()()
		r.current.kill()
		now := time.Now()
		r.config.Credentials = must(r.root.Delegate(signing.Terms{Serial: 2, Generation: 1, Issued: now, Expires: now.Add(3 * time.Second)}))
		r.expectRefusal("expired")
		if r.roster().Delegation.Serial != 2 {
			t.Fatal("the short delegation never came into force")
		}
		r.config.Credentials = r.delegate(3, nil)
		r.start().load()()
	})
}

func TestJournalFromABackup(t *testing.T) {
	// The backup is from before a refresh.
	restore := func(r *rig) {
		r.start().current.kill()
		backup := r.t.TempDir()
		must(0, os.CopyFS(backup, os.DirFS(r.config.Dir)))
		r.start().refresh(1)
		r.current.kill()
		r.config.Dir = backup
	}
	t.Run("catches up", func(t *testing.T) {
		virtually(t, func(t *testing.T) {
			r := newRig(t, 4)
			restore(r)
			r.start().refresh(2)
		})
	})
	t.Run("is refused without views", func(t *testing.T) {
		virtually(t, func(t *testing.T) {
			r := newRig(t, 4).withoutViews()
			restore(r)
			r.expectRefusal("this journal did not sign")
			r.config.Credentials = r.delegate(2, nil)
			r.start().load()()
		})
	})
}

func TestSecondRefresherIsRefused(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		second := must(refresh.New(r.config))
		if err := second.Run(t.Context()); !errors.Is(err, refresh.ErrLocked) {
			t.Errorf("a second refresher ended with %v", err)
		}
		if err := refresh.TearDown(t.Context(), r.world, r.config.Dir, nil); !errors.Is(err, refresh.ErrLocked) {
			t.Errorf("teardown beside a refresher ended with %v", err)
		}
	})
}

func TestRenewedCredentialsFoundNoCluster(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Credentials = r.delegate(2, nil)
		r.expectRefusal("tocsin init")
		r.expectNone(refresh.Planned, "")
	})
}

func TestCertificatesAreRenewedAndExpiryIsAnnounced(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		var ahead atomic.Int64
		registry := prometheus.NewPedanticRegistry()
		r.config.Metrics, r.config.Seams.Now = registry, func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
		first := r.start().report()
		if len(first.Warnings) > 0 {
			t.Errorf("a new cluster warns: %q", first.Warnings)
		}
		ahead.Store(int64(340 * 24 * time.Hour))
		end := r.config.Credentials.Delegation.Expires.Truncate(time.Second).UnixNano()
		r.eventually("every certificate is renewed, up to the end of the delegation", func() bool {
			report := r.report()
			return !slices.ContainsFunc(report.Slots, func(slot *api.SlotReport) bool { return slot.CertificateExpires != end }) &&
				len(report.Warnings) == 1 && strings.Contains(report.Warnings[0], "tocsin delegate")
		})

		// Every metric that the alert rules name exists.
		offered := map[string]bool{}
		for _, family := range must(registry.Gather()) {
			offered[family.GetName()] = true
		}
		words := strings.FieldsFunc(string(must(os.ReadFile("../docs/alerts.yaml"))), func(c rune) bool { return c != '_' && (c < 'a' || c > 'z') })
		named := slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, "tocsin_refresher_") })
		if missing := slices.DeleteFunc(slices.Clone(named), func(name string) bool { return offered[name] }); len(named) == 0 || len(missing) > 0 {
			t.Errorf("of the %d metrics in the alert rules, these do not exist: %q", len(named), missing)
		}

		manual := string(must(os.ReadFile("../docs/refresher.md")))
		for name := range offered {
			if !strings.Contains(manual, "`"+strings.TrimPrefix(name, "tocsin_refresher_")+"`") {
				t.Errorf("the manual does not describe %s", name)
			}
		}

		ahead.Store(int64(400 * 24 * time.Hour))
		if _, err := refresh.New(r.config); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("with an expired delegation: %v", err)
		}
	})
}
