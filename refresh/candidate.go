package refresh

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/refresh/internal/fleet"
	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/signing"
)

const (
	brokerConfigVersion = 1
	// mostRounds ends the copying of a ledger that grows about as fast as it is copied.
	mostRounds = 8
)

// A preparation is how far a candidate has come. It copies the ledger in rounds, each up to what
// was certified at the round's start. A short round shows that little is left.
type preparation struct {
	rounds   int
	caughtUp bool
	// seeded counts the records of a backup that it has taken.
	seeded uint64
	// held is when it was last seen not to be waiting for the cluster.
	held time.Duration
	// abandoned is when it was given up.
	abandoned time.Duration
}

func (r *Refresher) prepareCandidates() {
	for _, b := range r.withRole(journal.Candidate) {
		if r.roster != nil && !r.hasPlace(b) {
			r.abandon(b)
			r.commit()
			continue
		}
		if b.PeerAddress == "" {
			r.boot(b)
			continue
		}
		if !b.Enrolled() {
			r.enrol(b)
		} else if r.answering(b) && !b.preparation.caughtUp && r.restoring() {
			r.seed(b)
		} else if r.answering(b) && !b.preparation.caughtUp {
			r.follow(b)
		}
		if cause, itsFault := r.hopeless(b); cause != "" {
			r.abandon(b)
			r.bootFailed(b, cause, itsFault)
		} else if b.Replaces != "" && r.state.Change == nil {
			r.giveWay(b)
		}
	}
}

// hasPlace reports whether a candidate's slot still waits for it.
func (r *Refresher) hasPlace(b *broker) bool {
	if b.Slot > len(r.members) {
		return b.Replaces == "" && b.Slot <= len(r.state.Resize)
	}
	return r.members[b.Slot-1].Name == b.Replaces
}

func (r *Refresher) boot(b *broker) {
	if !r.due(&b.inCloud) || b.Slot > len(r.config.Cluster.Slots) && !r.cloudKnowsSlots() {
		return
	}
	clusterFile, err := r.clusterWith(r.slots()).Encode()
	if err != nil {
		r.fail(err)
		return
	}
	spec := cloud.Spec{Image: b.Image, Zone: b.Zone, Replaces: b.Replaces, Broker: &peerapi.BrokerConfig{
		Version: brokerConfigVersion, ClusterFile: string(clusterFile), Slot: uint32(b.Slot), Instance: b.Name, Token: b.Token,
		ElectionTimeoutMs: uint32(r.timeouts.Election.Milliseconds()),
	}}
	var server cloud.Server
	r.inCloud(&b.inCloud, "booting "+b.Name, func(ctx context.Context) (err error) {
		if server, err = r.config.Cloud.Boot(ctx, spec); err == nil && server.PeerAddress == "" {
			err = errors.New("the cloud gave the server no address")
		}
		return err
	}, func(err error) {
		// Its deletion starts with a clean record.
		b.inCloud = job{}
		if b.Role != journal.Candidate {
			return
		}
		if err != nil {
			r.abandon(b)
			r.bootFailed(b, words(err), false)
			return
		}
		b.PeerAddress, b.tracked = server.PeerAddress, r.awake
		r.commit()
		r.emit(Event{Kind: Booted, Slot: b.Slot, Instance: b.Name})
	})
}

func (r *Refresher) enrol(b *broker) {
	if !r.due(&b.enrolling) {
		return
	}
	address, token := b.PeerAddress, b.Token
	var key signing.Hash
	r.start(&b.enrolling, r.brokerPacing(&b.enrolling), func(ctx context.Context) (err error) {
		key, err = r.dialer.Enrol(ctx, address, token)
		return err
	}, func(err error) {
		switch {
		case b.Role != journal.Candidate:
		case err != nil:
			b.problem = words(err)
		case slices.ContainsFunc(r.brokers, func(other *broker) bool { return other.TLSKey == key }):
			r.abandon(b)
			r.bootFailed(b, "it has the TLS key of another server", true)
		default:
			b.TLSKey, b.Token = key, nil
			r.commit()
			r.emit(Event{Kind: Enrolled, Slot: b.Slot, Instance: b.Name})
		}
	})
}

func (r *Refresher) follow(b *broker) {
	p, size := &b.preparation, b.reply.Certified
	if r.roster != nil && r.state.Certified && r.watch.certified == 0 {
		return
	}
	if size >= b.progress.target {
		short := p.rounds > 0 && r.awake-b.progress.targetSet <= r.timeouts.Election
		p.caughtUp = size >= r.watch.certified || short || p.rounds >= mostRounds
		p.rounds++
	}
	b.progress.note(b.reply, r.watch.certified, r.awake)
	if p.caughtUp {
		r.wakeAt(r.awake)
		r.emit(Event{Kind: CaughtUp, Slot: b.Slot, Instance: b.Name})
	}
}

// prepared reports whether a candidate has all that it needs to be listed.
func (r *Refresher) prepared(b *broker) bool {
	// In a failed epoch there may be nobody to copy from, and any broker is better than a dead one.
	needed := r.state.Change != nil && r.state.Change.Failed && b.Slot <= len(r.members) && r.members[b.Slot-1].verdict.Health == schedule.Dead
	return r.answering(b) && (b.preparation.caughtUp || needed) && b.keyFor(r.nextEpoch()) != nil &&
		b.reply.Fault == "" && b.reply.CertificateExpires != 0 && (r.roster == nil || b.reply.Semantics >= r.roster.Semantics)
}

// hopeless says why a booted candidate will never serve, or returns "".
func (r *Refresher) hopeless(b *broker) (cause string, itsFault bool) {
	server, listed := r.inventory.servers[b.Name]
	if r.prepared(b) || r.roster != nil && (!r.watch.inTouch || !r.state.Certified || r.state.Change != nil) {
		// It is not blamed for time in which the cluster could not have fed it.
		b.progress.gained = r.awake
	}
	newcomer := fleet.Newcomer{
		Stopped: !r.answering(b) && r.inventory.asOf > max(b.tracked, b.heard) && (!listed || server.State == cloud.Stopped),
		Damaged: b.reply.GetDamaged(), Problem: b.problem, Fault: printable(b.reply.GetFault()),
		Age: r.now().Sub(b.Born), Idle: r.awake - max(b.tracked, b.progress.gained),
	}
	if b.reply != nil {
		if newcomer.Semantics = max(1, b.reply.Semantics); !r.answering(b) {
			newcomer.Silent = r.watch.since(b.heard)
		}
	}
	limits := fleet.Limits{Silent: r.deadAfter(), Idle: r.timeouts.Boot}
	if r.roster != nil {
		limits.Semantics = r.roster.Semantics
	}
	if b.Replaces != "" && r.state.Change == nil {
		limits.Age = r.config.Schedule.SpareAgeLimit(r.state.BootFailures)
	}
	return newcomer.Hopeless(limits)
}

// giveWay abandons a candidate that the cluster cannot take, so that the member in the way can be replaced first.
func (r *Refresher) giveWay(b *broker) {
	// A member whose own spare is under way will be out of the way soon.
	obstacles := slices.DeleteFunc(slices.Clone(r.members), func(member *broker) bool {
		return member.verdict.Health == schedule.Healthy || member.Slot != b.Slot && r.spareOf(member) != nil
	})
	if !r.prepared(b) || r.maySwap(b) || !r.watch.inTouch || len(obstacles) == 0 {
		b.preparation.held = r.awake
		return
	}
	dead := slices.ContainsFunc(obstacles, func(member *broker) bool { return member.verdict.Health == schedule.Dead })
	if !dead && r.watch.since(b.preparation.held) < 2*r.deadAfter() {
		return
	}
	for _, member := range obstacles {
		// Otherwise a liar could fall sick or play dead whenever another's replacement is ready, and so stop every refresh.
		if member.Slot != b.Slot && member.Condemned == "" && (!dead || member.verdict.Health == schedule.Dead) {
			member.Condemned = "it held up a refresh: " + member.verdict.Problem
		}
	}
	r.abandon(b)
	r.commit()
}

// abandon discards a candidate and gives back its turn. The caller commits.
func (r *Refresher) abandon(b *broker) {
	b.Role, b.Token, b.preparation.abandoned = journal.Discarded, nil, r.awake
	b.inCloud.stop()
	if b.Replaces != "" {
		r.state.Turn = b.PriorTurn
	}
}
