package refresh_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/schedule"
)

var steps = []refresh.EventKind{
	refresh.Planned, refresh.Booted, refresh.Enrolled, refresh.CaughtUp, refresh.Wedging, refresh.Wedged,
	refresh.Chosen, refresh.Installed, refresh.AddressMoved, refresh.Certified, refresh.Deleted,
}

func TestRefresherKilledAtEachStep(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		for i, step := range steps {
			slot := i%4 + 1
			old, life := r.member(slot), r.current
			set(&r.onEvent, func(e refresh.Event) bool { return e.Kind == step })
			r.ask(slot)
			r.eventually("the refresher is killed at "+string(step), func() bool { return wait.Closed(life.ended) })
			r.onEvent.Store(nil)
			r.start()
			if r.member(slot) == old {
				t.Fatalf("killed at %s, the refresher forgot to replace slot %d", step, slot)
			}
		}
		finish()
	})
}

func TestRefresherKilledAtEachStepOfFounding(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		for _, step := range []refresh.EventKind{refresh.Planned, refresh.Booted, refresh.Enrolled, refresh.Chosen, refresh.Installed} {
			set(&r.onEvent, func(e refresh.Event) bool { return e.Kind == step })
			if err := r.refusal(); err != "<nil>" {
				t.Fatal(step, err)
			}
		}
		r.onEvent.Store(nil)
		r.start().load()()
		if planned := r.eventsOf(refresh.Planned, "founding"); len(planned) != 4 {
			t.Errorf("%d brokers were booted for 4 slots", len(planned))
		}
	})
}

func TestNewcomerKilledAtEachStep(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Timeouts.Stall = time.Second
		r.start()
		finish := r.load()
		for i, step := range steps[1:] {
			slot := i%4 + 1
			old := r.member(slot)
			var victim string
			var killed atomic.Bool
			set(&r.onEvent, func(e refresh.Event) bool {
				if e.Kind == refresh.Planned && victim == "" {
					victim = e.Instance
				} else if e.Kind == step && victim != "" && !killed.Load() {
					r.crash(victim, cloud.Stopped)
					killed.Store(true)
				}
				return false
			})
			r.ask(slot)
			r.eventually("the newcomer is killed at "+string(step), killed.Load)
			r.await(refresh.Deleted, victim)
			r.await(refresh.Deleted, old)
			r.settle()
		}
		finish()
	})
}

func TestScheduleReplacesAllSevenAndRotatesImages(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 7)
		r.config.Schedule = schedule.Settings{Interval: 100 * time.Millisecond, ReplaceTime: time.Minute, Images: []string{"a", "b"}}
		set(&r.fail, func(call, _ string, spec cloud.Spec) error {
			if servers := must(r.List(context.Background())); call == "boot" && spec.Replaces != "" {
				if len(servers) > 7 {
					t.Errorf("a boot beside %d servers", len(servers))
				}
				if slices.ContainsFunc(servers, func(s cloud.Server) bool { return s.Instance == spec.Replaces && s.Image == spec.Image }) {
					t.Errorf("%s is replaced from its own image", spec.Replaces)
				}
			}
			return nil
		})
		life := r.launch()
		r.eventually("it is ready", func() bool { return wait.Closed(life.Ready()) })
		finish := r.load()
		for _, founder := range r.eventsOf(refresh.Planned, "founding") {
			r.await(refresh.Deleted, founder.Instance)
		}
		finish()
	})
}

func TestRefreshWaitsOutAPartition(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		apart := []string{r.member(3), r.member(4)}
		r.moveTo(1, apart...)
		r.eventually("the partition is seen", func() bool { return !r.report().Slots[2].Healthy && !r.report().Slots[3].Healthy })
		old, wedges := r.member(1), len(r.eventsOf(refresh.Wedging, ""))
		r.ask(1)
		r.eventually("the report says why the refresh is overdue", func() bool { return r.report().Overdue != "" })
		r.heartbeats(2)
		if len(r.eventsOf(refresh.Wedging, "")) != wedges {
			t.Error("an epoch was ended without a quorum in reach")
		}
		r.moveTo(0, apart...)
		r.await(refresh.Deleted, old)
		r.settle()
		finish()
	})
}

func TestPartitionInTheMiddleOfAHandover(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		old, apart := r.member(1), []string{r.member(3), r.member(4)}
		epoch := r.roster().Epoch
		set(&r.onEvent, func(e refresh.Event) bool {
			if e.Kind == refresh.Wedging && e.Epoch == epoch {
				r.moveTo(1, apart...)
			}
			return false
		})
		r.ask(1)
		r.await(refresh.Wedging, "slot 1")
		r.heartbeats(2)
		if r.roster().Epoch != epoch {
			t.Fatal("a roster was chosen from two answers")
		}
		r.onEvent.Store(nil)
		r.moveTo(0, apart...)
		r.await(refresh.Deleted, old)
		finish()
	})
}

func TestRefresherThatIsCutOffBlamesNobody(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Timeouts.Stall, r.config.Timeouts.Dead = 1500*time.Millisecond, 1500*time.Millisecond
		r.start()
		before := len(r.history())
		r.moveTo(1, theRefresher)
		r.heartbeats(5)
		r.moveTo(0, theRefresher)
		healed := time.Now().UnixNano()
		r.eventually("a canary is delivered", func() bool { return r.report().LastCanary > healed })
		if events := r.history()[before:]; len(events) > 0 {
			t.Errorf("it acted: %+v", events[0])
		}
	})
}

func TestHealthyBrokerIsNotRetiredWhileAnotherIsDown(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		healthy, dead := r.member(1), r.member(2)
		var once atomic.Bool
		set(&r.fail, func(call, _ string, _ cloud.Spec) error {
			if call == "boot" && !once.Swap(true) {
				r.crash(dead, cloud.Stopped)
				for r.report().Slots[1].Healthy {
					time.Sleep(time.Millisecond)
				}
			}
			return nil
		})
		r.refresh(1)
		if r.await(refresh.Evicted, healthy).Epoch <= r.await(refresh.Evicted, dead).Epoch {
			t.Error("the healthy broker went first")
		}
		finish()
	})
}

func TestBrokerThatIsBrieflyUnwellIsWaitedFor(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Schedule.ReplaceTime = time.Millisecond
		r.start()
		slow, old := r.member(2), r.member(1)
		r.alterPolls(func(instance string, reply *peerapi.PollReply) {
			if instance == slow {
				reply.Fault = "it is out of breath"
			}
		})
		r.eventually("it is seen to be unwell", func() bool { return !r.report().Slots[1].Healthy })
		r.ask(1)
		r.eventually("the request is known", func() bool { return r.report().Slots[0].Queued })
		r.heartbeats(2)
		r.meddle.Store(nil)
		r.await(refresh.Deleted, old)
		r.expectNone(refresh.Planned, "unwell")
	})
}

func TestBrokerThatStaysUnwellCannotStopRefreshes(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Schedule.ReplaceTime, r.config.Timeouts.Dead = time.Millisecond, 3*time.Second
		r.start()
		malingerer, old := r.member(2), r.member(1)
		r.alterPolls(func(instance string, reply *peerapi.PollReply) {
			if instance == malingerer {
				reply.Fault = "it feels faint"
			}
		})
		r.eventually("it is seen to be unwell", func() bool { return !r.report().Slots[1].Healthy })
		r.ask(1)
		if r.await(refresh.Evicted, old).Epoch <= r.await(refresh.Evicted, malingerer).Epoch {
			t.Error("the healthy broker went first")
		}
	})
}

func TestFailedBootsBackOffAndLeakNothing(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		finish := r.load()
		old := r.member(2)
		set(&r.fail, func(call, _ string, _ cloud.Spec) error {
			if call == "boot" {
				return errors.New("no valid host\x1b[2J")
			}
			return nil
		})
		r.ask(2)
		r.eventually("four boots have failed", func() bool { return len(r.eventsOf(refresh.BootFailed, "no valid host")) >= 4 })
		r.eventually("the report says why", func() bool { return strings.Contains(r.report().Overdue, "no valid host") })
		boots := r.eventsOf(refresh.Planned, "requested")
		if waited := boots[3].Time.Sub(boots[2].Time); waited < 4*election {
			t.Errorf("the fourth boot came %v after the third", waited)
		}
		if report := r.report(); !strings.HasSuffix(report.LastCloudError, "no valid host [2J") || r.member(2) != old || len(must(r.List(t.Context()))) > 5 {
			t.Errorf("after failed boots: %v", report)
		}
		r.fail.Store(nil)
		r.await(refresh.Deleted, old)
		r.settle()
		finish()
	})
}

func TestTheZoneWithRoomIsFound(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		hosts := map[string]int{"large": 3, "small": 1, "tiny": 1}
		r.config.Schedule.Zones = []string{"large", "small", "tiny"}
		set(&r.fail, func(call, _ string, spec cloud.Spec) error {
			there := slices.DeleteFunc(must(r.List(context.Background())), func(s cloud.Server) bool { return s.Zone != spec.Zone })
			if call == "boot" && len(there) >= hosts[spec.Zone] {
				return errors.New("no valid host")
			}
			return nil
		})
		old := r.start().member(2)
		r.ask(2)
		r.await(refresh.Deleted, old)
		if failed := r.eventsOf(refresh.BootFailed, ""); len(failed) != 2 {
			t.Errorf("each full zone should fail once: %v", failed)
		}
	})
}

func TestImageThatNeverWorksIsGivenUp(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4)
		r.config.Schedule.Images = []string{"old"}
		r.start().current.kill()
		founders := r.roster().Members
		r.config.Schedule.Images, r.config.Timeouts.Boot = []string{brokenImage}, 200*time.Millisecond
		r.launch()
		r.await(refresh.ImageGivenUp, brokenImage)
		r.settle()
		r.expectNone(refresh.Evicted, "upgrade")
		if report := r.report(); !slices.Equal(report.ImagesGivenUp, []string{brokenImage}) || len(report.Warnings) != 1 {
			t.Errorf("the report is %v", report)
		}

		r.current.kill()
		r.config.Schedule.Images, r.config.Timeouts.Boot = []string{"new"}, 0
		r.launch()
		for _, founder := range founders {
			r.await(refresh.Deleted, founder.Instance)
		}
		r.settle()
		if report := r.report(); len(report.ImagesGivenUp) > 0 || slices.ContainsFunc(report.Slots, func(s *api.SlotReport) bool { return s.Image != "new" }) {
			t.Errorf("after the upgrade: %v", report)
		}
	})
}

func TestServerWithoutTheTokenIsNotEnrolled(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		var attempts atomic.Int32
		set(&r.meddle, func(_ string, _, reply any, send func() error) error {
			err := send()
			if enrolment, ok := reply.(*peerapi.EnrolReply); ok && err == nil {
				enrolment.TokenProof[0] ^= 1
				attempts.Add(1)
			}
			return err
		})
		r.ask(1)
		newcomer := r.await(refresh.Planned, "requested").Instance
		r.eventually("it has been asked thrice, or believed", func() bool { return attempts.Load() >= 3 || len(r.eventsOf(refresh.Enrolled, newcomer)) > 0 })
		r.expectNone(refresh.Enrolled, newcomer)
	})
}

const strayName = "stray"

func TestStraysAreDeletedAndCloudErrorsRetried(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		failed := map[string]*atomic.Bool{"move": {}, "delete": {}}
		set(&r.fail, func(call, _ string, _ cloud.Spec) error {
			if once := failed[call]; once != nil && !once.Swap(true) {
				return fmt.Errorf("cannot %s now", call)
			}
			return nil
		})
		r.refresh(3)
		r.await(refresh.AddressMoved, r.member(3))
		must(r.Boot(t.Context(), cloud.Spec{Image: brokenImage, Broker: &peerapi.BrokerConfig{Instance: strayName, Slot: 1, ClusterFile: string(must(r.cluster.Encode()))}}))
		r.await(refresh.Deleted, strayName)
	})
}

func TestCommandsFromTheLedger(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).start()
		admin := r.client()
		wish := func(refresh *api.Refresh) {
			t.Helper()
			testkit.Got(admin.Administer(t.Context(), &api.Command{Action: &api.Command_Refresh{Refresh: refresh}}))(t)
		}
		old := r.member(3)
		wish(&api.Refresh{Action: api.Refresh_ACTION_PAUSE})
		wish(&api.Refresh{Slot: 3})
		r.await(refresh.Deleted, old)

		// The pause outlives the refresher, and the old wish is not carried out again.
		r.current.kill()
		r.config.Schedule = schedule.Settings{Interval: 50 * time.Millisecond, ReplaceTime: time.Minute}
		r.start().heartbeats(2)
		r.expectNone(refresh.Planned, "scheduled")
		if again := r.eventsOf(refresh.Planned, "requested"); len(again) != 1 || !r.report().Paused {
			t.Errorf("%d refreshes were made of one wish, and paused is %v", len(again), r.report().Paused)
		}
		wish(&api.Refresh{Action: api.Refresh_ACTION_RESUME})
		r.await(refresh.Evicted, "")
		r.eventually("the schedule runs", func() bool { return len(r.eventsOf(refresh.Evicted, "")) >= 3 })
	})
}
