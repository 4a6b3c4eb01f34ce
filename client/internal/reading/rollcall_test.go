package reading

import (
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/brokers/brokerstest"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing"
)

func TestOnlyAFreshAuthenticRepeatCountsInARollCall(t *testing.T) {
	set, roster, _ := brokerstest.Offline(t)
	c, seed := &Hub{Set: set, StaleAfter: time.Minute}, signing.NewChain(nil, nil)
	newSession := func() *signing.Session {
		share, err := signing.NewShare()
		testkit.Check(t, err)
		session, _, err := roster.AnswerAttach(1, nil, share.PublicKey().Bytes())
		testkit.Check(t, err)
		return session
	}
	session, asked := newSession(), newChallenge(time.Now())
	for name, answer := range map[string]struct {
		vouches []*api.Vouch
		counts  bool
	}{
		"a good vouch":              {[]*api.Vouch{session.Vouch(seed, 9, asked.nonce)}, true},
		"no reply":                  {},
		"an empty vouch":            {vouches: []*api.Vouch{{}}},
		"an old nonce":              {vouches: []*api.Vouch{session.Vouch(seed, 9, []byte("old"))}},
		"another attachment's":      {vouches: []*api.Vouch{newSession().Vouch(seed, 9, asked.nonce)}},
		"one ahead of its own Read": {vouches: []*api.Vouch{session.Vouch(signing.Chain{Count: 1}, 9, asked.nonce)}},
	} {
		l := &link{slot: 1, voucher: new(tally.Voucher), session: session, vouched: seed, nonces: make(chan []byte, 1)}
		f := &Feed{hub: c, roster: roster, tally: tally.New(seed), links: map[int]*link{1: l}}
		f.tally.Join(l.voucher, 1, false)
		rollCall{asked, []calledLink{{f, l}}}.conclude(answer.vouches)
		if fresh, challenged := l.heard.Equal(asked.made), len(l.nonces) > 0; fresh != answer.counts || challenged == answer.counts {
			t.Errorf("%s: the link is fresh: %v, and challenged by itself: %v", name, fresh, challenged)
		}
	}
}
