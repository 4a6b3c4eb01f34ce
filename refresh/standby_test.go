package refresh_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/schedule"
)

const theStandby = "standby"

var errLost = errors.New("lost on the way")

// hasty gives the refresher its default timeouts, so that a test has less time to wait out.
func (r *rig) hasty() *rig {
	r.config.Timeouts = refresh.Timeouts{Election: election, Dead: 20 * election}
	return r
}

// standby starts one with an empty folder, and waits until the active refresher's report names it.
func (r *rig) standby() *run {
	r.t.Helper()
	config := r.config
	config.Dir, config.Standby = r.t.TempDir(), true
	life := r.launchAs(theStandby, config)
	r.eventually("the standby is heard", func() bool { return len(r.report().GetStandbys()) == 1 })
	return life
}

// awaitTakeover makes a standby the rig's refresher once it is active.
func (r *rig) awaitTakeover(standby *run) {
	r.t.Helper()
	r.eventually("the standby is active", func() bool { return standby.Report().GetLeader() != 0 })
	r.current = standby
}

// longestWait publishes for a span of time, and returns how long the slowest receipt took.
func (r *rig) longestWait(span time.Duration) (longest time.Duration) {
	r.t.Helper()
	connection := r.client()
	for began := time.Now(); time.Since(began) < span; time.Sleep(election / 2) {
		sent := time.Now()
		testkit.Got(connection.Publish(context.Background(), client.Notification{Service: "pace", Type: client.ContextChange, Value: client.Number(1)}))(r.t)
		longest = max(longest, time.Since(sent))
	}
	return longest
}

func TestBrokersFinishOrDropAHandoverAlone(t *testing.T) {
	// The refresher dies at an event, or once so many of its pauses or offers have got through.
	type death struct {
		at             refresh.EventKind
		pauses, offers int32
	}
	deaths := []death{{pauses: 1}, {pauses: 2}, {at: refresh.Wedged}, {offers: 1}, {offers: 2}, {offers: 3}, {at: refresh.Chosen}}
	for _, death := range deaths {
		for _, silent := range []bool{false, true} {
			t.Run(fmt.Sprint(death, silent), func(t *testing.T) {
				virtually(t, func(t *testing.T) {
					r := newRig(t, 4).hasty().start()
					standby, first, finish := r.standby(), r.current, r.load()
					// One member takes part until the refresher dies, and then says no more. It would lead the next view.
					mute, replaced := r.member(r.follower(0)), r.follower(1)
					die := func() {
						if first.cancel(); silent {
							r.moveTo(1, mute)
						}
					}
					set(&r.onEvent, func(event refresh.Event) bool {
						if event.Kind == death.at && !wait.Closed(first.ended) && standby.Report() == nil {
							die()
						}
						return false
					})
					var pauses, offers atomic.Int32
					set(&r.meddle, func(_ string, request, _ any, send func() error) error {
						sent, most := &pauses, death.pauses
						if _, isOffer := request.(*peerapi.OfferRequest); isOffer {
							sent, most = &offers, death.offers
						} else if _, isPause := request.(*peerapi.PauseRequest); !isPause {
							return send()
						}
						switch count := sent.Add(1); {
						case most == 0 || wait.Closed(first.ended):
						case count > most:
							return errLost
						case count == most:
							time.AfterFunc(time.Millisecond, die)
						}
						return send()
					})
					r.ask(replaced)
					r.eventually("the refresher is dead", func() bool { return wait.Closed(first.ended) })
					died := time.Now()
					if longest := r.longestWait(5 * election); longest > 5*election {
						t.Errorf("a receipt took %v", longest)
					}
					finish()
					r.moveTo(0, mute)
					r.awaitTakeover(standby)
					if took := time.Since(died); took > r.config.Timeouts.Dead+10*election {
						t.Errorf("the standby took %v", took)
					}
					r.settle()
					r.refresh(replaced)
					r.expectNone(refresh.Suspected, "")
					r.expectNone(refresh.EpochFailed, "")
				})
			})
		}
	}
}

func TestARefresherThatComesBackStandsBy(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty().start()
		standby := r.standby()
		r.current.kill()
		r.awaitTakeover(standby)
		for slot := 1; slot <= 4; slot++ {
			r.refresh(slot)
		}
		// Its journal knows none of the present brokers.
		first := r.launchAs(theRefresher, r.config)
		r.eventually("the first is heard as a standby", func() bool { return len(r.report().GetStandbys()) == 1 })
		standby.kill()
		r.awaitTakeover(first)
		r.refresh(1)
	})
}

func TestAStandbyTakesThePlaceOfALostJournal(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty().start()
		r.current.kill()
		r.config.Dir = t.TempDir()
		if refusal := r.refusal(); !strings.Contains(refusal, "--standby") {
			t.Errorf("without the flag: %s", refusal)
		}
		r.config.Standby = true
		r.start().refresh(2)
	})
}

func TestAStandbyFoundsNoCluster(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty()
		config := r.config
		config.Dir, config.Standby = t.TempDir(), true
		r.launchAs(theStandby, config)
		time.Sleep(3 * r.config.Timeouts.Dead)
		r.expectNone(refresh.Planned, "")
		r.start().eventually("the standby is heard", func() bool { return len(r.report().Standbys) == 1 })
	})
}

// The rig itself checks that no roster is forked and no member deleted.
func TestTwoRefreshersAcrossPartitions(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			virtually(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 1))
				r := newRig(t, 4).hasty()
				r.config.Schedule = schedule.Settings{Interval: time.Second}
				r.start()
				lives := map[string]*run{theRefresher: r.current, theStandby: r.standby()}
				// The cloud is slow to delete, and the active refresher is cut off at some step, so that it still believes itself active.
				set(&r.fail, func(call, _ string, _ cloud.Spec) error {
					if call == "delete" {
						time.Sleep(5 * election)
					}
					return nil
				})
				active, other := theRefresher, theStandby
				steps := []refresh.EventKind{refresh.Booted, refresh.CaughtUp, refresh.Wedged, refresh.Offered, refresh.Chosen}
				for range 4 {
					step, cutOff, isCut := steps[random.IntN(len(steps))], active, new(atomic.Bool)
					set(&r.onEvent, func(event refresh.Event) bool {
						if event.Kind == step && !isCut.Swap(true) {
							r.moveTo(1, cutOff)
						}
						return false
					})
					r.eventually("the active refresher is cut off", isCut.Load)
					r.awaitTakeover(lives[other])
					time.Sleep(time.Duration(random.Int64N(int64(10 * election))))
					r.moveTo(0, active)
					r.eventually("it stands by", func() bool { return lives[active].Report() == nil })
					active, other = other, active
				}
				lives[other].kill()
				r.settle()
			})
		})
	}
}

func TestANewcomerThatWasOfferedIsNotDeletedUnheard(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty()
		r.config.Schedule = schedule.Settings{ReplaceTime: time.Second, SpareMaxAge: time.Second}
		r.start()
		// The offers get through, and the refresher hears nothing more.
		var deaf atomic.Bool
		set(&r.meddle, func(_ string, request, _ any, send func() error) error {
			if _, isOffer := request.(*peerapi.OfferRequest); isOffer {
				deaf.Store(true)
			} else if deaf.Load() {
				return errLost
			}
			return send()
		})
		r.ask(2)
		newcomer := r.await(refresh.BootFailed, "maximum age").Instance
		r.heartbeats(2)
		r.expectNone(refresh.Deleted, newcomer)
		r.meddle.Store(nil)
		r.eventually("it is known as a member", func() bool { return r.member(2) == newcomer })
		r.settle()
	})
}

func TestOnlyTheHolderOfTheLeaseMayHandOver(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty().start()
		set(&r.meddle, func(_ string, request, _ any, send func() error) error {
			if offer, isOffer := request.(*peerapi.OfferRequest); isOffer {
				offer.Lease.Holder = "another"
			}
			return send()
		})
		old := r.member(2)
		r.ask(2)
		r.await(refresh.Dropped, "")
		r.expectNone(refresh.Evicted, old)
	})
}

// Here no pause gets through, as if too few members had keys to answer one.
func TestMembersWithTooFewKeysAreWedgedByOneRefresherOnly(t *testing.T) {
	virtually(t, func(t *testing.T) {
		r := newRig(t, 4).hasty().start()
		standby, first := r.standby(), r.current
		set(&r.meddle, func(_ string, request, _ any, send func() error) error {
			if _, isPause := request.(*peerapi.PauseRequest); isPause {
				return errLost
			}
			return send()
		})
		set(&r.onEvent, func(event refresh.Event) bool { return event.Kind == refresh.Chosen && standby.Report() == nil })
		r.ask(2)
		r.eventually("the refresher has died with the next roster in its journal", func() bool { return wait.Closed(first.ended) })
		r.onEvent.Store(nil)
		r.eventually("the standby is refused", func() bool {
			return slices.ContainsFunc(standby.Report().GetWarnings(), func(warning string) bool { return strings.Contains(warning, "has begun to end epoch 1") })
		})
		r.meddle.Store(nil)
		r.launchAs(theRefresher, r.config)
		r.current = standby
		r.eventually("the roster is installed", func() bool { return r.report().GetEpoch() > 1 })
		r.settle()
	})
}
