package explore

import (
	"testing"

	"github.com/tocsin/tocsin/internal/agreement"
)

// A planted bug trips the first check in its way. These are the checks that stand behind others.
func TestEveryCheckCanFail(t *testing.T) {
	for name, test := range map[string]struct {
		property string
		breakIt  func(w *world, one, other *ledger)
	}{
		"two locks":        {"one history", func(w *world, one, other *ledger) { w.judge.lock(one); w.judge.lock(other) }},
		"two certificates": {"one history", func(w *world, one, other *ledger) { w.judge.certify(one); w.judge.certify(other) }},
		"a base that only f hold": {"base held", func(w *world, one, _ *ledger) {
			for _, b := range w.honest[:w.faults] {
				b.ledger = one
			}
			w.judge.choose(&start{view: 1, base: one})
		}},
		"a certificate after the wedge": {"base keeps", func(w *world, one, _ *ledger) {
			w.judge.nextBase = w.origin
			w.judge.certify(one)
		}},
		"stale answers": {"freshness", func(w *world, one, _ *ledger) {
			asked := &challenge{acknowledged: one}
			for _, b := range w.honest {
				b.shown, b.challenges = w.origin, []heldChallenge{{asked, 0}}
				b.answerChallenges()
			}
		}},
		"a vote for what is not held": {"stored first", func(w *world, one, _ *ledger) {
			w.judge.signed(w.honest[0], agreement.Statement{Kind: agreement.Witness, Ledger: one.Tree})
		}},
	} {
		w := newWorld(1, false)
		w.populate()
		test.breakIt(w, w.extend(w.origin, 0, 1, 0, 1), w.extend(w.origin, 0, 1, 0, 2))
		if w.failure == nil || w.failure.Property != test.property {
			t.Errorf("%s gave %+v", name, w.failure)
		}
	}
}
