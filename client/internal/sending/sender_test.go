package sending

import (
	"crypto/sha256"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers/brokerstest"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func senderWithRequests(t *testing.T, count int) (*sender, *signing.Roster, []*signing.PrivateKey) {
	set, roster, keys := brokerstest.Offline(t)
	s := newSender(&Publisher{hub: &Hub{Set: set}, key: signing.GenerateKey()})
	for i := range count {
		b := &Batch{done: make(chan struct{})}
		var err error
		if b.request, err = s.sign(t.Context(), &api.RequestBody{Stream: s.stream[:], Sequence: uint64(i + 1)}, b); err != nil {
			t.Fatal(err)
		}
		s.inFlight, s.unfinished = append(s.inFlight, b), append(s.unfinished, b)
	}
	return s, roster, keys
}

func TestARejectionThatALaggardCouldShareTakesAQuorum(t *testing.T) {
	for _, want := range []struct {
		reason  string
		brokers int
		behind  Outcome
	}{{signing.RejectUnknownKey, 3, Unknown}, {rejectWorkRequired, 3, Unknown}, {signing.RejectWrongCluster, 2, Rejected}} {
		s, roster, _ := senderWithRequests(t, 2)
		first, second := s.inFlight[0], s.inFlight[1]
		first.rejections = map[int]rejection{}
		var end *halt
		for slot := 1; slot <= want.brokers; slot++ {
			first.rejections[slot] = rejection{roster, want.reason, "99"}
			if end = s.judgeRejections(t.Context()); (end != nil) != (slot == want.brokers) {
				t.Fatalf("%s from %d brokers gives %v", want.reason, slot, end)
			}
		}
		s.stop(end.outcome, end.err, end.err)
		if first.Outcome != Rejected || second.Outcome != want.behind || !errors.Is(s.Err(), failure.ErrRejected) {
			t.Errorf("%s gives %s, then %s, and the publisher says %v", want.reason, first.Outcome, second.Outcome, s.Err())
		}
	}
}

func TestAReceiptForTheVersionWithoutWorkIsAccepted(t *testing.T) {
	s, roster, keys := senderWithRequests(t, 1)
	b := s.inFlight[0]
	unpaid := b.request
	if end := s.payWork(t.Context(), "", unpaid.Work()+1); end != nil || b.request.Hash == unpaid.Hash {
		t.Fatal("it was not signed again", end)
	}
	record, err := failure.Marshal(&api.Record{Body: unpaid.Wire.Body, Signature: unpaid.Wire.Signature})
	testkit.Check(t, err)
	root := sha256.Sum256(append([]byte{0}, record...))
	certificate := &api.Quorum{RosterHash: roster.Hash[:], Size: 1, Root: root[:]}
	for i, key := range keys {
		vote := roster.Vote(key, i+1, signing.Commit, signing.Tree{Size: 1, Root: root})
		certificate.Signatures = append(certificate.Signatures, &api.SlotSignature{Slot: uint32(i + 1), Signature: vote})
	}
	s.route(1).share = &share{slot: 1}
	receipt := &api.SubmitReply_Receipt{Receipt: &api.Receipt{Record: record, Certificate: certificate}}
	s.handle(t.Context(), shareEvent{share: s.route(1).share, roster: roster, reply: &api.SubmitReply{RequestHash: unpaid.Hash[:], Result: receipt}})
	if b.Record == nil || b.request != unpaid {
		t.Errorf("the outcome is %q: %v", b.Outcome, b.Err)
	}
}

func TestWaitingRepliesDoNotPutOffTheTimeout(t *testing.T) {
	s, _, _ := senderWithRequests(t, 1)
	s.progress = time.Now().Add(-time.Hour)
	s.route(1).share = &share{slot: 1}
	for range 16 {
		s.events.put(shareEvent{share: s.route(1).share, reply: &api.SubmitReply{}})
	}
	if end := s.checkSilence(t.Context()); end == nil || end.outcome != Unknown {
		t.Errorf("an hour of useless replies gives %v", end)
	}
}

func TestAnOverlongListNeverReachesTheSharedPublisher(t *testing.T) {
	subscribe := &api.Subscribe{Subscription: &api.Subscription{Publishers: make([]string, 2000)}}
	if _, err := new(Hub).Request(t.Context(), &api.RequestBody{Action: &api.RequestBody_Subscribe{Subscribe: subscribe}}); !errors.Is(err, failure.ErrInvalid) || !strings.Contains(err.Error(), "lists at most") {
		t.Error(err)
	}
}

func TestAfterADeferralOnlyTheOldestRequestIsSentAgain(t *testing.T) {
	s, _, _ := senderWithRequests(t, 8)
	d, shares := sharesOfOnePipeline(1)
	r := s.route(1)
	r.share, s.answered = shares[0], 1
	s.dispatch()
	first := len(d.take())
	s.deferred(r, s.inFlight[0], &api.Deferral{Reason: "rate_limited"})
	r.resume = time.Time{}
	s.dispatch()
	if again := d.take(); first != 8 || len(again) != 1 || again[0] != s.inFlight[0].request.Wire {
		t.Errorf("%d requests were sent, and then %d", first, len(again))
	}
}

// The broker that deferred may never be the first with a receipt, and must not be left with one request at a time for that.
func TestLateReceiptsWidenTheWindowAgain(t *testing.T) {
	s, _, _ := senderWithRequests(t, 8)
	d, shares := sharesOfOnePipeline(1)
	r := s.route(1)
	r.share, shares[0].slot, s.answered = shares[0], 1, 1
	s.deferred(r, s.inFlight[0], &api.Deferral{Reason: "busy"})
	r.resume = time.Time{}
	for range 3 {
		s.handle(t.Context(), shareEvent{share: r.share, reply: &api.SubmitReply{Result: &api.SubmitReply_Receipt{Receipt: new(api.Receipt)}}})
	}
	s.dispatch()
	if sent := len(d.take()); sent != 4 {
		t.Errorf("after three receipts, %d requests were sent", sent)
	}
}
