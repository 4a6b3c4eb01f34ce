package client

import (
	"context"
	"crypto/sha256"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// offlineClient trusts a roster of four. It is closed, so it connects to nobody.
func offlineClient() *Client {
	c := &Client{cluster: &signing.Cluster{Slots: make([]string, 4)}, options: Options{Timeout: time.Minute, StaleAfter: time.Minute}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.cancel()
	c.trust = newTrust(c.cluster)
	c.trust.highest = &signing.Roster{Members: make([]signing.Member, 4), Delegation: &signing.Delegation{Expires: time.Now().Add(time.Hour)}}
	return c
}

func senderWithRequests(t *testing.T, count int) *sender {
	s := newSender(&Publisher{client: offlineClient(), key: signing.GenerateKey()})
	for i := range count {
		b := &batch{done: make(chan struct{})}
		var err error
		if b.request, err = s.sign(t.Context(), &api.RequestBody{Stream: s.stream[:], Sequence: uint64(i + 1)}, b); err != nil {
			t.Fatal(err)
		}
		s.inFlight, s.unfinished = append(s.inFlight, b), append(s.unfinished, b)
	}
	return s
}

func TestARejectionThatALaggardCouldShareTakesAQuorum(t *testing.T) {
	for _, want := range []struct {
		reason  string
		brokers int
		behind  Outcome
	}{{signing.RejectUnknownKey, 3, Unknown}, {rejectWorkRequired, 3, Unknown}, {signing.RejectWrongCluster, 2, Rejected}} {
		s := senderWithRequests(t, 2)
		first, second := s.inFlight[0], s.inFlight[1]
		first.rejections = map[int]rejection{}
		var end *halt
		for slot := 1; slot <= want.brokers; slot++ {
			first.rejections[slot] = rejection{s.client.trust.highest, want.reason, "99"}
			if end = s.judgeRejections(t.Context()); (end != nil) != (slot == want.brokers) {
				t.Fatalf("%s from %d brokers gives %v", want.reason, slot, end)
			}
		}
		s.stop(end.outcome, end.err, end.err)
		if first.outcome != Rejected || second.outcome != want.behind || !errors.Is(s.failure(), ErrRejected) {
			t.Errorf("%s gives %s, then %s, and the publisher says %v", want.reason, first.outcome, second.outcome, s.failure())
		}
	}
}

func TestAReceiptForTheVersionWithoutWorkIsAccepted(t *testing.T) {
	s := senderWithRequests(t, 1)
	b := s.inFlight[0]
	unpaid := b.request
	if end := s.payWork(t.Context(), "", unpaid.Work()+1); end != nil || b.request.Hash == unpaid.Hash {
		t.Fatal("it was not signed again", end)
	}
	record, err := marshal(&api.Record{Body: unpaid.Wire.Body, Signature: unpaid.Wire.Signature})
	if err != nil {
		t.Fatal(err)
	}
	roster, root := s.client.trust.highest, sha256.Sum256(append([]byte{0}, record...))
	certificate := &api.Quorum{RosterHash: roster.Hash[:], Size: 1, Root: root[:]}
	s.client.trust.certificates.add(certificate)
	s.route(1).pipe = &pipe{slot: 1}
	receipt := &api.SubmitReply_Receipt{Receipt: &api.Receipt{Record: record, Certificate: certificate}}
	s.handle(t.Context(), pipeEvent{pipe: s.route(1).pipe, roster: roster, reply: &api.SubmitReply{RequestHash: unpaid.Hash[:], Result: receipt}})
	if b.record == nil || b.request != unpaid {
		t.Errorf("the outcome is %q: %v", b.outcome, b.err)
	}
}

func TestWaitingRepliesDoNotPutOffTheTimeout(t *testing.T) {
	s := senderWithRequests(t, 1)
	s.progress = time.Now().Add(-time.Hour)
	s.route(1).pipe = &pipe{slot: 1}
	for range 16 {
		s.events.put(pipeEvent{pipe: s.route(1).pipe, reply: &api.SubmitReply{}})
	}
	if end := s.checkSilence(t.Context()); end == nil || end.outcome != Unknown {
		t.Errorf("an hour of useless replies gives %v", end)
	}
}

func TestAnOverlongListNeverReachesTheSharedPublisher(t *testing.T) {
	subscribe := &api.Subscribe{Subscription: &api.Subscription{Publishers: make([]string, 2000)}}
	c := offlineClient()
	if result, err := c.request(t.Context(), &api.RequestBody{Action: &api.RequestBody_Subscribe{Subscribe: subscribe}}); result.Outcome != Unsent || !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "lists at most") {
		t.Error(result.Outcome, err)
	}
}

func TestAfterADeferralOnlyTheOldestRequestIsSentAgain(t *testing.T) {
	s := senderWithRequests(t, 8)
	d, pipes := pipesOfOneConduit(1)
	r := s.route(1)
	r.pipe, s.answered = pipes[0], 1
	s.dispatch()
	first := len(d.take())
	s.deferred(r, s.inFlight[0], &api.Deferral{Reason: "rate_limited"})
	r.resume = time.Time{}
	s.dispatch()
	if again := d.take(); first != 8 || len(again) != 1 || again[0] != s.inFlight[0].request.Wire {
		t.Errorf("%d requests were sent, and then %d", first, len(again))
	}
}
