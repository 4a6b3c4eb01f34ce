package consensus

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
)

// The names of what a replica stores beside its ledger.
const (
	metaRoster      = "roster"      // api.SignedRoster
	metaWedged      = "wedged"      // api.SignedRoster
	metaFence       = "fence"       // uvarint
	metaLease       = "lease"       // peerapi.Grant
	metaWedger      = "wedger"      // peerapi.Grant
	metaLock        = "lock"        // api.Quorum
	metaViews       = "views"       // peerapi.ViewPromises
	metaCertificate = "certificate" // peerapi.TipReply
	metaPublicChain = "chain"       // DER certificates, joined
)

// recover takes up the promises that the replica has stored, and its epoch if that still runs.
func (r *Replica) recover() error {
	r.control.Lock()
	defer r.control.Unlock()
	fence, err := r.store.Meta(metaFence)
	if err != nil {
		return err
	}
	r.fence, _ = binary.Uvarint(fence)
	if r.roster, err = r.storedRoster(metaRoster); err != nil {
		return err
	}
	if r.wedged, err = r.storedRoster(metaWedged); err != nil {
		return err
	}
	if err := errors.Join(r.recoverPromise(), r.recoverLeases(), r.recoverPublicChain()); err != nil {
		return err
	}
	if err := r.store.CheckMark(r.progress()); err != nil {
		return err
	}
	// A crash may have come between storing a wedge and erasing its keys.
	if err := r.eraseEndedKeys(); err != nil {
		return err
	}
	caughtUp, err := r.ledger.CatchUp(r.ctx)
	if caughtUp {
		err = r.recoverCertificate()
	}
	if err != nil {
		return err
	}
	return r.startEpoch()
}

// stored reports false if there is no such value.
func (r *Replica) stored(name string, message proto.Message) (bool, error) {
	value, err := r.store.Meta(name)
	if len(value) == 0 {
		return false, err
	}
	if err := proto.Unmarshal(value, message); err != nil {
		return false, r.store.Condemn("the stored %s: %v", name, err)
	}
	return true, nil
}

func (r *Replica) promise(name string, message proto.Message) error {
	value, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	return r.store.Promise(name, value)
}

func (r *Replica) storedRoster(name string) (*signing.Roster, error) {
	signed := new(api.SignedRoster)
	if ok, err := r.stored(name, signed); !ok {
		return nil, err
	}
	return r.config.Cluster.VerifyRoster(signed)
}

func (r *Replica) recoverPromise() error {
	if r.roster == nil {
		return nil
	}
	lock, views := new(api.Quorum), new(peerapi.ViewPromises)
	locked, err := r.stored(metaLock, lock)
	if !locked {
		lock = nil
	}
	if err == nil {
		_, err = r.stored(metaViews, views)
	}
	if err != nil {
		return err
	}
	if r.promised, err = agreement.RosterOf(r.roster).Recall(lock, views); err != nil {
		return r.store.Condemn("the stored lock or start of a view: %v", err)
	}
	return nil
}

func (r *Replica) recoverCertificate() error {
	tip := new(peerapi.TipReply)
	if ok, err := r.stored(metaCertificate, tip); !ok {
		return err
	}
	stored, err := verifyTip(r.config.Cluster, tip)
	if err != nil {
		return err
	}
	// It is not held if the ledger was replaced after it was noted.
	held, err := r.store.Holds(stored.Tree)
	if held {
		r.certificate = stored
	}
	return err
}

func verifyTip(cluster *signing.Cluster, tip *peerapi.TipReply) (certificate, error) {
	roster, err := cluster.VerifyRoster(tip.GetRoster())
	if err != nil {
		return certificate{}, err
	}
	quorum, err := agreement.RosterOf(roster).CheckQuorum(agreement.Commit, tip.GetCertificate())
	return certificate{quorum, roster}, err
}

func (c certificate) tip() *peerapi.TipReply {
	if c.roster == nil {
		return &peerapi.TipReply{}
	}
	return &peerapi.TipReply{Certificate: c.Wire, Roster: c.roster.Signed}
}

func (r *Replica) recoverPublicChain() error {
	chain, err := r.store.Meta(metaPublicChain)
	if len(chain) == 0 {
		return err
	}
	public, err := r.parsePublicChain(chain)
	if err != nil {
		return r.store.Condemn("the stored certificate: %v", err)
	}
	r.public.Store(public)
	return nil
}

func (r *Replica) parsePublicChain(chain []byte) (*tls.Certificate, error) {
	parsed, err := x509.ParseCertificates(chain)
	if err != nil {
		return nil, err
	}
	if len(parsed) == 0 || signing.TLSKeyOf(parsed[0]) != r.tlsKey {
		return nil, errors.New("it is not for this broker's TLS key")
	}
	public := &tls.Certificate{PrivateKey: r.identity.PrivateKey, Leaf: parsed[0]}
	for _, certificate := range parsed {
		public.Certificate = append(public.Certificate, certificate.Raw)
	}
	return public, nil
}

// progress needs control.
func (r *Replica) progress() store.Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	rank := rankOf(r.roster)
	// The ledger is cut back within an epoch as for a new one, so the two count together.
	stage := rank.Epoch
	if r.roster != nil && r.roster.Semantics >= agreement.ViewSemantics {
		stage = rank.Epoch<<32 + r.promised.Cuts()
	}
	return store.Progress{rank.Delegation, stage, r.store.Head().Size, r.promised.Lock.Size}
}

func rankOf(roster *signing.Roster) signing.Rank {
	if roster == nil {
		return signing.Rank{}
	}
	return roster.Rank()
}
