// Package tally decides which outputs of a subscription a quorum has vouched for, and
// which brokers have lied. It has no clock, network or lock of its own.
//
// One broker, the source, supplies outputs, which extend a hash chain. Every broker
// claims points on that chain. An output is released when a quorum of claims match the
// chain at or beyond it. A broker is a liar only if f+1 others contradict it.
package tally

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tocsin/tocsin/signing"
)

const (
	// maxClaims is how many unsettled claims a voucher is allowed before it is made to wait.
	maxClaims = 1024
	// history is how many released links are kept at least, to judge claims that come late.
	history = 2048
	// maxFormer bounds the vouchers that are gone but still to be judged.
	maxFormer = 16
)

// An Output is one link of the chain.
type Output struct {
	Raw []byte
	// Digest is the chain's, with this output.
	Digest signing.Hash
	// Record is that of its cursor.
	Record uint64
	// End is set for the last output, which has no cursor.
	End bool
}

// A Claim says that the chain reaches this point, and lacks no output of the records before Position.
type Claim struct {
	signing.Chain
	Position uint64
	// Heard is when it arrived.
	Heard time.Time
}

// A Voucher is one attachment of one broker.
type Voucher struct {
	Member signing.Member
	Epoch  uint64
	// Start is the count that it attached at.
	Start uint64
	// claims ascend by count. All but those at the verified count are unsettled.
	claims []Claim
	// Disputes is set while its claims differ from the source's outputs or the verified chain.
	Disputes bool
	// wrong is set once a claim has proved false. The voucher counts no more.
	wrong bool
	// sentNotification is set if it was a source whose first output was no End.
	sentNotification bool
}

// Wrong reports whether a claim has proved false. Nothing that the voucher says counts any more.
func (v *Voucher) Wrong() bool { return v.wrong }

// A Lie is a broker's claim that f+1 others contradict.
type Lie struct {
	Voucher *Voucher
	Detail  string
}

type link struct {
	digest signing.Hash
	record uint64
	end    bool
}

// A Tally follows one subscription.
type Tally struct {
	// Ordered is false if outputs do not come in the order of their records, so that positions prove nothing.
	Ordered bool

	faults   int
	verified signing.Chain
	// links[i] is the link with count first+i. They run past the verified count, over pending.
	links []link
	first uint64
	// pending holds the source's outputs that are not verified yet.
	pending      []Output
	pendingBytes int
	source       *Voucher
	vouchers     []*Voucher
	former       []*Voucher
}

// New starts at a chain's seed.
func New(seed signing.Chain) *Tally {
	return &Tally{Ordered: true, verified: seed, links: []link{{digest: seed.Digest}}, first: seed.Count}
}

// Verified returns the chain as far as a quorum has vouched for it.
func (t *Tally) Verified() signing.Chain { return t.verified }

// PendingBytes returns the memory that unverified outputs take.
func (t *Tally) PendingBytes() int { return t.pendingBytes }

// Cost is the memory that an output is taken to need.
func Cost(raw []byte) int { return len(raw) + 128 }

// Join counts a voucher from now on. The caller must see to it that all vouchers
// are of one roster, which tolerates so many faults, and that no slot has two.
func (t *Tally) Join(v *Voucher, faults int, source bool) {
	t.faults, t.vouchers = faults, append(t.vouchers, v)
	if source {
		t.source = v
	}
}

// Leave stops counting a voucher, and forgets its outputs. What it claimed is still judged.
func (t *Tally) Leave(v *Voucher) {
	t.vouchers = slices.DeleteFunc(t.vouchers, func(other *Voucher) bool { return other == v })
	if v == t.source {
		// To send an output is to claim it.
		if n := len(t.pending); n > 0 && !t.pending[n-1].End {
			sent := Claim{Chain: signing.Chain{Count: t.have(), Digest: t.pending[n-1].Digest}}
			at, _ := slices.BinarySearchFunc(v.claims, sent.Count, func(c Claim, count uint64) int { return cmp.Compare(c.Count, count) })
			v.claims = slices.Insert(v.claims, at, sent)
		}
		t.links = t.links[:t.verified.Count-t.first+1]
		t.source, t.pending, t.pendingBytes = nil, nil, 0
	}
	if len(v.claims) > 0 && !v.wrong {
		t.former = append(t.former[max(len(t.former)+1-maxFormer, 0):], v)
	}
}

// Extend adds the source's next outputs, and keeps the slice.
func (t *Tally) Extend(outputs []Output) {
	if len(outputs) > 0 && t.have() == t.source.Start {
		t.source.sentNotification = !outputs[0].End
	}
	if t.pending == nil {
		t.pending = outputs
	} else {
		t.pending = append(t.pending, outputs...)
	}
	for _, output := range outputs {
		t.links = append(t.links, link{output.Digest, output.Record, output.End})
		t.pendingBytes += Cost(output.Raw)
	}
}

// Add takes a voucher's next claim. It reports false if that goes back on an earlier one.
func (t *Tally) Add(v *Voucher, claim Claim) bool {
	if n := len(v.claims); n > 0 {
		last := &v.claims[n-1]
		if last.Chain == claim.Chain {
			last.Position = max(last.Position, claim.Position)
			return true
		}
		if claim.Count <= last.Count {
			return false
		}
	}
	if !v.wrong {
		v.claims = append(v.claims, claim)
	}
	return true
}

// MakeRoom reports whether a voucher may add a claim. If need be it drops every other one for outputs that are here, since
// the next claim covers them too. So only a lack of outputs makes a voucher wait, and never a lack of others' claims.
func (t *Tally) MakeRoom(v *Voucher) bool {
	if len(v.claims) < maxClaims {
		return true
	}
	kept := v.claims[:0]
	for i, claim := range v.claims {
		if i%2 == 0 || i == len(v.claims)-1 || v.claims[i+1].Count > t.have() {
			kept = append(kept, claim)
		}
	}
	v.claims = kept
	return len(kept) < maxClaims
}

func (t *Tally) have() uint64 { return t.first + uint64(len(t.links)) - 1 }

func (t *Tally) link(count uint64) *link { return &t.links[count-t.first] }

// A Verdict is what has newly been settled.
type Verdict struct {
	Released []Output
	// Agreed is set if a quorum claims exactly the verified chain. No output is then missing before Position.
	Agreed   bool
	Position uint64
	Lies     []Lie
	// Contradicted is set if f+1 brokers deny what the source sent. It must be replaced.
	Contradicted bool
	// Confirmed is how far f+1 brokers agree with what the source has sent.
	Confirmed uint64
	// Ahead is set if f+1 brokers claim more than is verified.
	Ahead bool
	// Behind is when f+1 brokers had claimed outputs that the source has still not sent, or zero.
	Behind time.Time
}

// Settle releases what a quorum has claimed, and judges the claims that this settles.
func (t *Tally) Settle() (verdict Verdict) {
	quorum := 2*t.faults + 1
	var matched, positions []uint64
	var waiting []time.Time
	denials, ahead := 0, 0
	for _, v := range t.vouchers {
		count, denies := t.compareWithSource(v)
		matched = append(matched, count)
		if v.Disputes = denies || v.wrong; denies && v != t.source {
			denials++
		}
	}
	verdict.Confirmed = NthHighest(matched, t.faults+1)
	if target := NthHighest(matched, quorum); target > t.verified.Count {
		n := int(target - t.verified.Count)
		verdict.Released, t.pending = t.pending[:n:n], t.pending[n:]
		if len(t.pending) == 0 {
			t.pending = nil
		}
		for _, output := range verdict.Released {
			t.pendingBytes -= Cost(output.Raw)
		}
		t.verified = signing.Chain{Count: target, Digest: t.link(target).digest}
	}
	if verdict.Contradicted = denials > t.faults && t.source != nil && len(t.pending) > 0; verdict.Contradicted {
		verdict.Lies = t.convictSource()
	}
	for _, v := range slices.Concat(t.vouchers, t.former) {
		if detail := t.judge(v); detail != "" {
			verdict.Lies = append(verdict.Lies, Lie{v, detail})
		}
	}
	t.former = slices.DeleteFunc(t.former, func(v *Voucher) bool { return len(v.claims) == 0 })
	for _, v := range t.vouchers {
		if len(v.claims) > 0 && v.claims[0].Chain == t.verified {
			positions = append(positions, v.claims[0].Position)
		}
		if n := len(v.claims); n > 0 && v.claims[n-1].Count > t.verified.Count {
			ahead++
		}
		if at := slices.IndexFunc(v.claims, func(c Claim) bool { return c.Count > t.have() }); at >= 0 {
			waiting = append(waiting, v.claims[at].Heard)
		}
	}
	verdict.Agreed = len(t.vouchers) > 0 && len(positions) >= quorum
	// The position must lie between honest ones: a liar's low one would be a cursor that retention has passed. Zero is none.
	if NthHighest(positions, quorum) > 0 {
		verdict.Position = NthHighest(positions, t.faults+1)
	}
	verdict.Ahead = ahead > t.faults
	if len(waiting) > t.faults {
		slices.SortFunc(waiting, time.Time.Compare)
		verdict.Behind = waiting[t.faults]
	}
	if old := t.verified.Count - t.first; old > 2*history {
		t.links, t.first = t.links[:copy(t.links, t.links[old-history:])], t.first+old-history
	}
	return verdict
}

// compareWithSource returns the highest count at which a voucher confirms the source's outputs, and whether it denies any.
func (t *Tally) compareWithSource(v *Voucher) (matched uint64, denies bool) {
	for _, claim := range v.claims {
		switch {
		case claim.Count < t.verified.Count:
		case claim.Count > t.have():
			return matched, false
		case claim.Digest != t.link(claim.Count).digest:
			return matched, true
		case t.omits(claim):
			return claim.Count, true
		default:
			matched = claim.Count
		}
	}
	return matched, false
}

// omits reports whether the claim says that the next output does not exist.
func (t *Tally) omits(claim Claim) bool {
	if !t.Ordered || claim.Count >= t.have() {
		return false
	}
	next := t.link(claim.Count + 1)
	return !next.end && next.record < claim.Position
}

// firstOfAttachment reports whether a difference at this count can be innocent: an attachment's first
// output may be an End that depends on the moment of attaching, such as a gap left by retention.
func firstOfAttachment(v *Voucher, count uint64) bool { return count == v.Start+1 }

func (t *Tally) convictSource() []Lie {
	if t.source.wrong || (t.pending[0].End && firstOfAttachment(t.source, t.verified.Count+1)) {
		return nil
	}
	// Denials that may each be such an End convict nobody yet. The verified chain will tell.
	firm := 0
	for _, v := range t.vouchers {
		if v != t.source && v.Disputes && len(v.claims) > 0 && !firstOfAttachment(v, v.claims[len(v.claims)-1].Count) {
			firm++
		}
	}
	if firm <= t.faults {
		return nil
	}
	t.source.wrong, t.source.claims = true, nil
	return []Lie{{t.source, fmt.Sprintf("%d brokers deny what it sent after output %d", firm, t.verified.Count)}}
}

// judge drops the claims that the verified chain has passed. It returns how the first false one is so.
func (t *Tally) judge(v *Voucher) string {
	for len(v.claims) > 0 && v.claims[0].Count <= t.verified.Count {
		claim := v.claims[0]
		switch {
		case claim.Count < t.first:
		case claim.Digest != t.link(claim.Count).digest:
			v.wrong, v.Disputes, v.claims = true, true, nil
			// Either side may be an End that depends on the moment of attaching.
			if t.link(claim.Count).end || firstOfAttachment(v, claim.Count) && !v.sentNotification {
				return ""
			}
			return fmt.Sprintf("its outputs up to number %d are not those that a quorum vouches for", claim.Count)
		case claim.Count == t.verified.Count:
			return ""
		case t.omits(claim):
			v.wrong, v.Disputes, v.claims = true, true, nil
			return fmt.Sprintf("it left out output %d, which a quorum vouches for", claim.Count+1)
		}
		v.claims = v.claims[1:]
	}
	return ""
}

// NthHighest counts from 1 and reorders its argument. It returns 0 if there are too few.
func NthHighest(figures []uint64, n int) uint64 {
	if len(figures) < n {
		return 0
	}
	slices.Sort(figures)
	return figures[len(figures)-n]
}
