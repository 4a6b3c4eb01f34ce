package signing

import (
	"errors"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
)

func (c *Credentials) rosterOf(epoch uint64) *Roster {
	draft := &api.Roster{Epoch: epoch, Semantics: 1, Leader: 1}
	for slot := range byte(4) {
		draft.Members = append(draft.Members, &api.Member{TlsKey: sum([]byte{slot})})
	}
	return must(c.SignRoster(draft))
}

func TestWedgeEndsOnlyItsOwnRosterAndNoSuccessors(t *testing.T) {
	root, _, old := found()
	successor := must(root.Delegate(Terms{Serial: 3, Generation: 1, Expires: time.Now()}))
	first, second, later := old.rosterOf(1), old.rosterOf(2), successor.rosterOf(3)
	if !old.Delegation.VerifyWedge(first, old.Wedge(first).Signature) || !successor.Delegation.VerifyWedge(second, successor.Wedge(second).Signature) {
		t.Error("a rightful order is refused")
	}
	if old.Delegation.VerifyWedge(second, old.Wedge(first).Signature) || old.Delegation.VerifyWedge(later, old.Wedge(later).Signature) {
		t.Error("an order ends what it should not")
	}
}

func TestPassesAndExportsNameOneBroker(t *testing.T) {
	_, _, credentials := found()
	roster, holder, thief := credentials.rosterOf(1), Hash{1}, Hash{2}
	pass, stolen := credentials.Pass(roster, holder), credentials.Pass(roster, holder)
	stolen.TlsKey = thief[:]
	if !roster.VerifyPass(pass, holder) || roster.VerifyPass(pass, thief) || roster.VerifyPass(stolen, thief) || credentials.rosterOf(2).VerifyPass(pass, holder) {
		t.Error("a pass is misjudged")
	}
	export := RequestExport(credentials.Key, holder)
	if _, err := VerifyExport(export, thief); !errors.Is(err, ErrInvalid) || must(VerifyExport(export, holder)) != credentials.Key.Public() {
		t.Errorf("a request for a backup is misjudged: %v", err)
	}
}

func TestReportIsSigned(t *testing.T) {
	_, cluster, credentials := found()
	signed := must(credentials.SignReport(&api.Report{Time: 6}))
	if report, _, err := cluster.VerifyReport(signed); err != nil || report.Time != 6 {
		t.Errorf("got %v, %v", report, err)
	}
	signed.Body = flipped(signed.Body, len(signed.Body)-1)
	if _, _, err := cluster.VerifyReport(signed); !errors.Is(err, ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
