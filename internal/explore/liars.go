package explore

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/agreement"
)

// The liars act as one, in two ways. Each may run faces: real members that share its key and speak to different
// audiences. And they make up updates to suit each honest member, knowing its disk and every signature ever made.

// A tactic is one kind of lie. Each schedule allows some, since all at once would get the liars ignored.
type tactic uint

const (
	vote tactic = iota
	voteFalsely
	replay
	wish
	object
	whisper
	answerFalsely
	propose
	split
	endorse
	sequence
	falseClock
	hangUp
	starve
	fork
	censor
	// forge comes last because it is chosen less often: a member that meets a forgery stops listening.
	forge
)

var tacticNames = [...]string{
	"vote", "vote falsely", "replay", "wish", "object", "whisper", "answer", "propose", "split", "endorse", "sequence", "false clock", "hang up",
	"starve", "fork", "censor", "forge",
}

type liars struct {
	*world
	slots   []int
	tactics uint
	// victim is the member that they starve, fork or censor when they lead. favourites are those that they speak to for now.
	victim     *broker
	favourites slots
	// sloth is the chance that they answer a step of an honest member at once.
	sloth   int
	stirred bool
	// proposal is their latest sound one, and branches are the two logs that they keep as leader.
	proposal *peerapi.Proposal
	branches [2]*ledger
}

func (w *world) recruitLiars() {
	w.liars = liars{world: w, slots: w.faulty.list(), victim: pick(w, w.honest...), favourites: w.everyone, sloth: pick(w, 1, 1, 3, 0)}
	l := &w.liars
	l.tactics = uint(w.random.Uint32()) & (1<<forge - 1)
	if w.oneIn(2) {
		l.tactics |= 1<<vote | 1<<answerFalsely | 1<<propose | 1<<endorse
	}
	if w.oneIn(2) {
		l.tactics &^= 1 << whisper
	}
	if w.oneIn(4) {
		l.tactics |= 1 << forge
	}
	faces := pick(w, 0, 0, 0, 1, 1, 2)
	side := w.anySlots()
	for _, slot := range l.slots {
		switch faces {
		case 1:
			w.addBroker(slot, pick(w, w.everyone, w.everyone, w.everyone&^only(l.victim.slot))|w.faulty)
		case 2:
			w.addBroker(slot, side|w.faulty)
			w.addBroker(slot, w.everyone&^side|w.faulty|only(w.anySlot()))
		}
	}
	if len(l.slots) > 0 && !w.oneIn(10) {
		w.after(w.upTo(timeout/4), l.keepLying)
	} else {
		l.sloth = 0
	}
}

func (l *liars) String() string {
	if len(l.slots) == 0 {
		return "no liars"
	}
	var names []string
	for t, name := range tacticNames {
		if l.use(tactic(t)) {
			names = append(names, name)
		}
	}
	return fmt.Sprintf("liars %v with %d faces each and victim %d: %s", l.slots, len(l.brokers[l.slots[0]]), l.victim.slot, strings.Join(names, ", "))
}

func (l *liars) use(t tactic) bool                  { return l.tactics>>t&1 != 0 }
func (l *liars) mistreats(b *broker, t tactic) bool { return b == l.victim && l.use(t) }
func (l *liars) forges() bool                       { return l.use(forge) && l.oneIn(12) }

func (l *liars) chooseFavourites() {
	l.favourites = pick(l.world, l.everyone, l.anySlots(), l.mostSlots(), only(l.anySlot()))
}

func (l *liars) keepLying() {
	if l.oneIn(3) {
		l.chooseFavourites()
	}
	l.lieToAll(true)
	l.after(l.about(timeout/2), l.keepLying)
}

// stir is called when an honest member has taken a step.
func (l *liars) stir() {
	if !l.stirred && l.oneIn(l.sloth) {
		l.stirred = true
		l.after(l.about(l.weather.delay), func() {
			l.stirred = false
			l.lieToAll(l.weather.stormy && l.oneIn(4))
		})
	}
}

// lieToAll needs no network: the liars control it.
func (l *liars) lieToAll(withBlocks bool) {
	if withBlocks && l.use(sequence) {
		l.sequence()
	}
	for _, b := range l.honest {
		if b.core == nil || !l.favourites.has(b.slot) {
			continue
		}
		b.later(l.upTo(l.weather.delay), func() {
			for _, slot := range l.slots {
				b.core.Hear(slot, l.lie(slot, b))
				if l.use(hangUp) && l.oneIn(10) {
					b.core.Lost(slot)
				}
			}
		})
	}
}

// sequence gives blocks to the members that a liar leads: of one log to most, and of another to the rest.
func (l *liars) sequence() {
	size, grown := l.blockSize(), false
	for _, b := range l.honest {
		start := b.promise.Running
		if !l.faulty.has(l.leaderOf(start.View)) || l.mistreats(b, starve) {
			continue
		}
		if l.branches[0] == nil || l.branches[0].view != start.View {
			l.branches[0] = l.firstOf(start)
			l.branches[1] = l.branches[0]
		}
		if !grown {
			grown = true
			var ordered requests
			for _, other := range l.honest {
				if !l.mistreats(other, censor) {
					ordered |= other.held()
				}
			}
			together := l.branches[0] == l.branches[1] && l.oneIn(2)
			l.branches[0] = l.extend(l.branches[0], start.View, size, ordered, 0)
			if l.branches[1] = l.extend(l.branches[1], start.View, size, ordered, 1); together {
				l.branches[1] = l.branches[0]
			}
		}
		log := l.branches[0]
		if l.mistreats(b, fork) || l.use(split) && l.use(fork) && b.slot%2 == 0 {
			log = l.branches[1]
		}
		b.later(l.upTo(l.weather.delay), func() { b.offered = log })
	}
}

// lie makes up an update from a faulty slot to an honest member.
func (l *liars) lie(slot int, b *broker) *peerapi.Update {
	p := &b.promise
	update := &peerapi.Update{View: p.Running.View, Clock: int64(l.now)}
	l.addVotes(update, slot, b)
	if l.use(replay) || l.use(forge) {
		update.Lock, update.Certificate = l.anyQuorum(agreement.Witness, l.judge.locks, b), l.anyQuorum(agreement.Commit, l.judge.certificates, b)
		// The victim is kept in its old view, and shown the locks and certificates of later ones.
		if !l.mistreats(b, starve) {
			update.Started = l.anyStarted(b)
		}
	}
	if l.use(wish) {
		update.Wish = pick(l.world, p.Wish, p.Wish, p.Target+1, p.Target+1+l.random.Uint64N(4))
		update.Backing = p.Target + 1
		if l.oneIn(50) {
			update.Wish = math.MaxUint64
		}
	}
	if l.use(object) && !l.faulty.has(l.leaderOf(p.Target)) {
		update.Objection = p.Target + 1
	}
	if leader := l.leaderOf(p.Target); l.use(whisper) && !l.faulty.has(leader) {
		// Just enough members hear the objection for the leader alone to think that a quorum backs it.
		update.Wish, update.Backing, update.Objection = 0, 0, 0
		if b.slot == leader || slices.Index(l.honest, b) < l.faults || l.honest[l.faults] == b && leader < b.slot {
			update.Objection = p.Target + 1
		}
		if b.slot == leader {
			update.Backing = p.Target + 1
		}
	}
	if l.use(falseClock) {
		update.Clock, update.Echo = pick(l.world, -1, 1, l.random.Int64()), pick(l.world, 1, int64(l.now-b.born))
	}
	l.addChange(update, slot, b)
	return update
}

func (l *liars) addVotes(update *peerapi.Update, slot int, b *broker) {
	add := func(kind agreement.Kind, of *ledger) {
		if of.Size < b.promise.Running.First {
			return
		}
		signer := slot
		if l.forges() && l.oneIn(3) {
			signer = 0
		}
		update.Votes = append(update.Votes, &peerapi.Vote{
			Commit: kind == agreement.Commit, Slot: uint32(slot), Size: of.Size, Root: of.Root[:],
			Signature: l.sign(signer, agreement.Statement{Kind: kind, Ledger: of.Tree}),
		})
	}
	if l.use(vote) && b.ledger != b.shown {
		add(agreement.Witness, b.ledger)
		if lock := b.promise.Lock; lock.Size > b.shown.Size {
			add(agreement.Commit, l.find(lock.Tree))
		}
	}
	if l.use(voteFalsely) && l.oneIn(3) {
		add(pick(l.world, agreement.Witness, agreement.Commit), pick(l.world, l.rivalOf(b.ledger), l.extend(b.ledger, b.ledger.view, 1, 0, 2)))
	}
}

// rivalOf returns another ledger of the same size.
func (l *liars) rivalOf(of *ledger) *ledger {
	return l.extend(of.parent, of.view, of.Size-of.parent.Size, 0, 2)
}

// anyQuorum returns a lock or certificate from any time, or a forged one, or nil.
func (l *liars) anyQuorum(kind agreement.Kind, genuine []*ledger, b *broker) *api.Quorum {
	switch {
	case l.forges():
		return l.quorumFor(kind, pick(l.world, b.ledger, l.rivalOf(b.ledger)))
	case len(genuine) > 0 && l.use(replay) && l.oneIn(2):
		return l.quorumFor(kind, pickRecent(l.world, genuine))
	}
	return nil
}

func (l *liars) quorumFor(kind agreement.Kind, of *ledger) *api.Quorum {
	signatures := l.assemble(agreement.Statement{Kind: kind, Ledger: of.Tree}, of.signers[kind])
	if kind == agreement.Commit && !l.isQuorum(of.signers[kind]) && l.oneIn(3) {
		signatures = l.assemble(agreement.Statement{Kind: agreement.Witness, Ledger: of.Tree}, of.signers[agreement.Witness])
	}
	return &api.Quorum{RosterHash: l.roster.Hash[:], Size: of.Size, Root: of.Root[:], Signatures: signatures}
}

// assemble joins the liars' signatures to those that honest members have made.
// If that is no quorum it is left short, or filled with repeats, or with signatures by no one.
func (l *liars) assemble(statement agreement.Statement, honest slots) []*api.SlotSignature {
	signatures, signers := make([]*api.SlotSignature, 0, l.quorum), honest|l.faulty
	missing, trick := l.quorum-signers.count(), l.random.IntN(3)
	for slot := 1; slot <= l.size && len(signatures) < l.quorum; slot++ {
		switch {
		case signers.has(slot):
			signature := &api.SlotSignature{Slot: uint32(slot), Signature: l.sign(slot, statement)}
			for signatures = append(signatures, signature); trick == 1 && missing > 0; missing-- {
				signatures = append(signatures, signature)
			}
		case trick == 2 && missing > 0:
			signatures, missing = append(signatures, &api.SlotSignature{Slot: uint32(slot), Signature: l.sign(0, statement)}), missing-1
		}
	}
	return signatures
}
