package tally

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tocsin/tocsin/signing"
)

// A story is a chain of outputs. Output i is of record 10*i, and "." is an End.
type story struct {
	outputs []Output
	chains  []signing.Chain
}

func tell(texts ...string) story {
	s := story{chains: []signing.Chain{signing.NewChain(nil, nil)}}
	for i, text := range texts {
		chain := s.chains[i]
		chain.Link([]byte(text), signing.Hash{})
		s.chains = append(s.chains, chain)
		s.outputs = append(s.outputs, Output{Raw: []byte(text), Digest: chain.Digest, Record: uint64(10 * (i + 1)), End: text == "."})
	}
	return s
}

// upTo is what someone who believes the story claims after count outputs.
func (s story) upTo(count int) Claim {
	return Claim{Chain: s.chains[count], Position: uint64(10*count + 1), Heard: time.Unix(int64(count), 0)}
}

// A table is a tally of 3f+1 vouchers, with slot 1 for its source. It gathers what is settled.
type table struct {
	*Tally
	slots    []*Voucher
	released string
	liars    []int
	last     Verdict
}

func newTable(faults int) *table {
	t := &table{Tally: New(tell().chains[0])}
	for slot := 1; slot <= 3*faults+1; slot++ {
		t.slots = append(t.slots, &Voucher{Member: signing.Member{Slot: slot}})
		t.Join(t.slots[slot-1], faults, slot == 1)
	}
	return t
}

func (t *table) settle() {
	t.last = t.Settle()
	for _, output := range t.last.Released {
		t.released += string(output.Raw)
	}
	for _, lie := range t.last.Lies {
		t.liars = append(t.liars, lie.Voucher.Member.Slot)
	}
}

func (t *table) send(outputs []Output) {
	t.Extend(slices.Clone(outputs))
	t.settle()
}

func (t *table) claim(claim Claim, slots ...int) {
	for _, slot := range slots {
		t.Add(t.slots[slot-1], claim)
		t.settle()
	}
}

// reattach replaces a slot's voucher, as a swap of the source does.
func (t *table) reattach(slot int, source bool) {
	t.Leave(t.slots[slot-1])
	t.slots[slot-1] = &Voucher{Member: signing.Member{Slot: slot}, Start: t.Verified().Count}
	t.Join(t.slots[slot-1], t.faults, source)
}

func (t *table) expect(test *testing.T, released string, liars ...int) {
	test.Helper()
	if t.released != released || !slices.Equal(t.liars, liars) {
		test.Fatalf("released %q and accused %v, not %q and %v", t.released, t.liars, released, liars)
	}
}

var truth = tell("a", "b", "c")

func TestReleaseTakesAQuorum(t *testing.T) {
	for faults := 1; faults <= 2; faults++ {
		table := newTable(faults)
		table.send(truth.outputs)
		for slot := 1; slot <= 2*faults; slot++ {
			table.claim(truth.upTo(2), slot)
			table.claim(truth.upTo(3), slot)
		}
		table.expect(t, "")
		table.claim(truth.upTo(1), 2*faults+1)
		table.expect(t, "a")
		table.claim(truth.upTo(3), 3*faults+1)
		table.expect(t, "abc")
		if table.PendingBytes() != 0 {
			t.Errorf("%d bytes are still held", table.PendingBytes())
		}
	}
}

func TestVoucherThatLeftCountsNoMore(t *testing.T) {
	table := newTable(1)
	table.send(truth.outputs)
	table.claim(truth.upTo(3), 1, 2)
	table.reattach(2, false)
	table.claim(truth.upTo(3), 2)
	table.expect(t, "")
}

func TestSourceIsALiarOnlyWhenFPlusOneDenyIt(t *testing.T) {
	table, lie := newTable(1), tell("a", "x", "c")
	table.send(lie.outputs)
	table.claim(lie.upTo(3), 1)
	table.claim(truth.upTo(3), 2)
	if table.expect(t, ""); table.last.Contradicted {
		t.Fatal("one denial deposed the source")
	}
	table.claim(truth.upTo(3), 3)
	if table.expect(t, "", 1); !table.last.Contradicted {
		t.Fatal("two denials did not depose the source")
	}
	table.reattach(1, false)
	table.reattach(4, true)
	table.send(truth.outputs)
	table.claim(truth.upTo(3), 4)
	table.expect(t, "abc", 1)
}

func TestFalseVoucherCannotFrameTheSource(t *testing.T) {
	table := newTable(1)
	table.send(truth.outputs)
	table.claim(tell("a", "x").upTo(2), 2)
	table.claim(truth.upTo(3), 1, 3, 4)
	table.expect(t, "abc", 2)
}

func TestSourceThatLeftIsStillJudgedByWhatItSent(t *testing.T) {
	table := newTable(1)
	table.send(tell("x").outputs)
	table.reattach(1, false)
	table.reattach(2, true)
	table.send(truth.outputs)
	table.claim(truth.upTo(3), 2, 3, 4)
	table.expect(t, "abc", 1)
}

func TestOmissionIsALieOnlyInAnOrderedFeed(t *testing.T) {
	for ordered, liars := range map[bool][]int{true: {4}, false: nil} {
		table := newTable(1)
		table.Ordered = ordered
		table.claim(Claim{Chain: truth.chains[1], Position: 21}, 4)
		table.send(truth.outputs)
		table.claim(truth.upTo(3), 1, 2, 3)
		table.expect(t, "abc", liars...)
	}
}

func TestPositionLiesBetweenHonestOnes(t *testing.T) {
	// The liar's is first. A broker that has yet to find the start says 0.
	for positions, want := range map[[3]uint64]uint64{{1 << 40, 7, 5}: 7, {1, 7, 5}: 5, {1, 7, 0}: 0} {
		table := newTable(1)
		for slot, position := range positions {
			if table.last.Agreed || table.last.Position != 0 {
				t.Fatalf("%d claims are taken for a quorum", slot)
			}
			table.claim(Claim{Chain: truth.chains[0], Position: position}, slot+1)
		}
		if !table.last.Agreed || table.last.Position != want {
			t.Errorf("%v gave %+v", positions, table.last)
		}
	}
}

func TestOneBoastDoesNotPutTheSourceBehind(t *testing.T) {
	table := newTable(1)
	if table.claim(truth.upTo(1), 2); table.last.Ahead || !table.last.Behind.IsZero() {
		t.Errorf("after one claim: %+v", table.last)
	}
	if table.claim(truth.upTo(3), 3); !table.last.Ahead || table.last.Behind != truth.upTo(3).Heard {
		t.Errorf("after two claims: %+v", table.last)
	}
}

func TestClaimsCannotGoBack(t *testing.T) {
	table := newTable(1)
	table.claim(truth.upTo(2), 2)
	if v := table.slots[1]; table.Add(v, truth.upTo(1)) || table.Add(v, tell("a", "x").upTo(2)) || !table.Add(v, truth.upTo(2)) || len(v.claims) != 1 {
		t.Errorf("the claims are %v", v.claims)
	}
}

// Retention may pass a cursor between the attachments of two honest brokers.
func TestEndOnAttachingIsNoLie(t *testing.T) {
	table := newTable(1)
	table.claim(tell(".").upTo(1), 4)
	table.send(truth.outputs)
	table.claim(truth.upTo(3), 1, 2, 3)
	table.expect(t, "abc")
}

// Retention passes the cursor while the source is swapped, so the same brokers vouch first for an output and then for a gap.
func TestEndOnAttachingAgainMakesNoEarlierVouchALie(t *testing.T) {
	table, gap := newTable(1), tell("a", ".")
	table.send(truth.outputs[:1])
	table.claim(truth.upTo(1), 2, 3, 4)
	table.claim(truth.upTo(2), 2, 3, 4)
	for slot := 1; slot <= 4; slot++ {
		table.reattach(slot, slot == 2)
	}
	table.send(gap.outputs[1:])
	table.claim(gap.upTo(2), 2, 3, 4)
	table.expect(t, "a.")
}

func TestMemoryDoesNotGrowWithTheStream(t *testing.T) {
	table, long := newTable(1), tell(slices.Repeat([]string{"x"}, 5*history)...)
	for i := range long.outputs {
		table.send(long.outputs[i : i+1])
		table.claim(long.upTo(i+1), 1, 2, 3)
		if i%10 == 0 {
			table.claim(Claim{Chain: signing.Chain{Count: 1 << 40}}, 4)
			table.reattach(4, false)
		}
	}
	if len(table.released) != 5*history || len(table.links) > 2*history+1 || len(table.former) > maxFormer || len(table.slots[0].claims) > 1 {
		t.Errorf("%d released, %d links, %d former vouchers", len(table.released), len(table.links), len(table.former))
	}
}

// Whatever f colluders say, and in whatever order replies come, only the truth is released and only they are accused.
func TestColludersNeitherDeceiveNorFrame(t *testing.T) {
	const whole = "abcdef"
	honest := tell("a", "b", "c", "d", "e", "f")
	stories := []story{honest, tell("x", "b", "c"), tell("a", "b", "x", "d", "e", "f", "g"), tell("a", "c", "d"), tell("a", "."), tell(".")}
	rapid.Check(t, func(t *rapid.T) {
		faults := rapid.IntRange(1, 2).Draw(t, "faults")
		table, source := newTable(faults), 1
		liars := rapid.SliceOfNDistinct(rapid.IntRange(1, len(table.slots)), faults, faults, rapid.ID).Draw(t, "liars")
		believed, reached := make([]story, len(table.slots)), make([]int, len(table.slots))
		attach := func(slot int) {
			believed[slot-1], reached[slot-1] = honest, int(table.Verified().Count)
			if lie := rapid.SampledFrom(stories).Draw(t, "story"); slices.Contains(liars, slot) && slices.Contains(lie.chains, table.Verified()) {
				believed[slot-1] = lie
			}
		}
		advance := func(slot, by int) {
			s, from := believed[slot-1], reached[slot-1]
			reached[slot-1] = min(from+by, len(s.outputs))
			if slot == source {
				table.send(s.outputs[from:reached[slot-1]])
			}
			claim := s.upTo(reached[slot-1])
			if slices.Contains(liars, slot) {
				claim.Position = rapid.Uint64Range(0, 100).Draw(t, "position")
			}
			table.claim(claim, slot)
			if next := uint64(10 * (len(table.released) + 1)); table.last.Agreed && len(table.released) < len(whole) && table.last.Position > next {
				t.Fatalf("the cursor passes record %d", next)
			}
		}
		swap := func(to int) {
			table.reattach(source, false)
			table.reattach(to, true)
			attach(source)
			attach(to)
			source = to
		}
		for slot := range table.slots {
			attach(slot + 1)
		}
		for range rapid.IntRange(0, 60).Draw(t, "steps") {
			if slot, by := rapid.IntRange(1, len(table.slots)).Draw(t, "slot"), rapid.IntRange(0, 4).Draw(t, "by"); by == 4 {
				swap(slot)
			} else {
				advance(slot, by)
			}
		}
		for slot := 1; slices.Contains(liars, source); slot++ {
			swap(slot)
		}
		advance(source, len(whole))
		for slot := 1; slot <= len(table.slots); slot++ {
			if !slices.Contains(liars, slot) {
				advance(slot, len(whole))
			}
		}
		if table.released != whole || slices.ContainsFunc(table.liars, func(slot int) bool { return !slices.Contains(liars, slot) }) {
			t.Fatalf("released %q and accused %v", table.released, table.liars)
		}
	})
}

func TestOnlyALackOfOutputsMakesAVoucherWait(t *testing.T) {
	const count = 3 * maxClaims
	truth, table := tell(slices.Repeat([]string{"a"}, count)...), newTable(1)
	for i := range maxClaims {
		table.claim(truth.upTo(i+1), 1, 2)
	}
	if table.MakeRoom(table.slots[0]) {
		t.Fatal("there is room for any number of claims without outputs")
	}
	table.send(truth.outputs)
	for i := maxClaims; i < count; i++ {
		if !table.MakeRoom(table.slots[0]) || !table.MakeRoom(table.slots[1]) {
			t.Fatalf("claim %d has to wait for a third voucher", i+1)
		}
		table.claim(truth.upTo(i+1), 1, 2)
	}
	if table.claim(truth.upTo(count), 3); len(table.released) != count {
		t.Errorf("%d outputs were released", len(table.released))
	}
}
