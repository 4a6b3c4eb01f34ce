package signing

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
)

func flipped(data []byte, at int) []byte {
	data = slices.Clone(data)
	data[at] ^= 1
	return data
}

func TestReceiptVector(t *testing.T) {
	v := loadVectors()
	record, err := v.cluster().VerifyReceipt(v.receipt())
	if err != nil || !bytes.Equal(record.Body, v["request_body"]) {
		t.Fatalf("got %v, %v", record, err)
	}
	for round, name := range map[Round]string{Witness: "slot4_witness", Commit: "slot4_commit"} {
		if vote := v.roster().Vote(v.key("slot4"), 4, round, Tree{2, Hash(v["ledger_root"])}); !bytes.Equal(vote, v[name]) {
			t.Errorf("%s is %x", name, vote)
		}
	}
}

func TestEveryByteOfAReceiptCounts(t *testing.T) {
	v := loadVectors()
	for at := range v["receipt"] {
		var receipt api.Receipt
		if proto.Unmarshal(flipped(v["receipt"], at), &receipt) != nil {
			continue
		}
		if _, err := v.cluster().VerifyReceipt(&receipt); !errors.Is(err, ErrInvalid) {
			t.Errorf("with byte %d changed: %v", at, err)
		}
	}
}

func TestCertificateNeedsAQuorumOfDistinctCommits(t *testing.T) {
	v := loadVectors()
	roster := v.roster()
	signedFor := func(q *api.Quorum, round Round) {
		for _, signature := range q.Signatures {
			signature.Signature = roster.Vote(v.key(fmt.Sprint("slot", signature.Slot)), int(signature.Slot), round, Tree{q.Size, Hash(q.Root)})
		}
	}
	for name, spoil := range map[string]func(*api.Quorum){
		"two signatures":          func(q *api.Quorum) { q.Signatures = q.Signatures[:2] },
		"one slot twice":          func(q *api.Quorum) { q.Signatures[1] = q.Signatures[0] },
		"another slot's vote":     func(q *api.Quorum) { q.Signatures[2].Slot = 3 },
		"a slot that wraps to 4":  func(q *api.Quorum) { q.Signatures[2].Slot = 256 + 4 },
		"a lock":                  func(q *api.Quorum) { signedFor(q, Witness) },
		"nothing beyond the base": func(q *api.Quorum) { q.Size = 0; signedFor(q, Commit) },
		"an overflowing size":     func(q *api.Quorum) { q.Size = 1 << 63; signedFor(q, Commit) },
		"a short root":            func(q *api.Quorum) { q.Root = q.Root[1:] },
		"a hole":                  func(q *api.Quorum) { q.Signatures[2] = nil },
	} {
		certificate := v.receipt().Certificate
		spoil(certificate)
		if _, err := roster.VerifyQuorum(Commit, certificate); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// resigned returns the vectors' roster with a change that its refresher has signed.
func (v vectors) resigned(change func(*api.Roster)) *api.SignedRoster {
	signed, body := v.receipt().Roster, new(api.Roster)
	change(must(body, proto.Unmarshal(signed.Body, body)))
	signed.Body = encoded(body)
	signed.Signature = v.sign("refresher", "roster", signed.Body)
	return signed
}

func TestVotesCountOnlyInTheirOwnRoster(t *testing.T) {
	v := loadVectors()
	next := must(v.cluster().VerifyRoster(v.resigned(func(r *api.Roster) { r.Epoch++; r.Members[2].SigningKey = nil })))
	certificate := v.receipt().Certificate
	certificate.RosterHash = next.Hash[:]
	if _, err := next.VerifyQuorum(Commit, certificate); !errors.Is(err, ErrInvalid) {
		t.Errorf("the last epoch's votes: %v", err)
	}
	ledger := Tree{2, Hash(v["ledger_root"])}
	if next.VerifyVote(3, Commit, ledger, next.Vote(v.key("slot3"), 3, Commit, ledger)) {
		t.Error("a member without a key votes")
	}
}

func TestMalformedRostersAreRefusedThoughSigned(t *testing.T) {
	v := loadVectors()
	for name, change := range map[string]func(*api.Roster){
		"version":            func(r *api.Roster) { r.Version = 2 },
		"cluster":            func(r *api.Roster) { r.Cluster[0] ^= 1 },
		"generation":         func(r *api.Roster) { r.Generation++ },
		"delegation":         func(r *api.Roster) { r.Delegation++ },
		"no epoch":           func(r *api.Roster) { r.Epoch = 0 },
		"no semantics":       func(r *api.Roster) { r.Semantics = 0 },
		"one member":         func(r *api.Roster) { r.Members = r.Members[:1] },
		"shared TLS key":     func(r *api.Roster) { r.Members[1].TlsKey = r.Members[0].TlsKey },
		"short signing key":  func(r *api.Roster) { r.Members[0].SigningKey = []byte{1} },
		"no such leader":     func(r *api.Roster) { r.Leader = 5 },
		"genesis and a base": func(r *api.Roster) { r.BaseSize = 1 },
		"neither":            func(r *api.Roster) { r.Genesis = nil },
	} {
		if _, err := v.cluster().VerifyRoster(v.resigned(change)); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRosterNeedsThisClustersRoot(t *testing.T) {
	v := loadVectors()
	for name, cluster := range map[string]*Cluster{
		"another root": {ID: v.cluster().ID, RootKey: GenerateKey().Public()},
		"another id":   {ID: ClusterID{1}, RootKey: v.cluster().RootKey},
	} {
		if _, err := cluster.VerifyDelegation(v.receipt().Roster.Delegation); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if (Rank{Delegation: 2, Epoch: 1}).Compare(Rank{Delegation: 1, Epoch: 9}) <= 0 {
		t.Error("a superseded key outranks its successor by counting epochs")
	}
}

func FuzzVerifyReceipt(f *testing.F) {
	v := loadVectors()
	f.Add(v["receipt"])
	f.Fuzz(func(t *testing.T, data []byte) {
		var receipt api.Receipt
		if proto.Unmarshal(data, &receipt) != nil {
			return
		}
		if _, err := v.cluster().VerifyReceipt(&receipt); err == nil && !bytes.Equal(receipt.Record, v["record1"]) && !bytes.Equal(receipt.Record, v["record0"]) {
			t.Errorf("a record that nobody certified: %x", receipt.Record)
		}
	})
}
