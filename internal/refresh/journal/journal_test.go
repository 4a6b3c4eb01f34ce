package journal

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
)

func sample() *State {
	born := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	return &State{
		Delegation: 7, Since: born, Roster: []byte("roster"), Anchor: []string{"a"}, Change: &Change{Reason: "<it stalls>", Failed: true},
		Instances: []*Instance{{Name: "a", Slot: 1, Role: Member, Born: born, Suspicion: Proven}},
	}
}

func TestDamageIsNeverMisread(t *testing.T) {
	text, err := encode(sample())
	testkit.Check(t, err)
	if state, err := decode(text); err != nil || !reflect.DeepEqual(state, sample()) {
		t.Fatalf("a sound journal is read as %+v (%v)", state, err)
	}
	for i := range text {
		flipped := append([]byte{}, text...)
		flipped[i] ^= 1 << (i % 8)
		for _, damaged := range [][]byte{flipped, text[:i]} {
			if state, err := decode(damaged); err == nil && !reflect.DeepEqual(state, sample()) {
				t.Fatalf("damage at byte %d is read as %+v", i, state)
			}
		}
	}
	newer := strings.Replace(string(text), `"version": 1`, `"version": 2`, 1)
	if _, err := decode([]byte(newer)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("a journal of version 2: %v", err)
	}
}

func TestEvidenceSurvivesATornLine(t *testing.T) {
	journal, _, err := Open(t.TempDir())
	testkit.Check(t, err)
	defer journal.Close()
	testkit.Check(t, os.WriteFile(filepath.Join(journal.dir, proofsFile), []byte("{\"kind\":\"proof\",\"epoch\":1}\n{\"kind\":\"pro"), 0o600))
	for epoch, kind := range []string{2: "silence", 3: KindProof} {
		if kind == "" {
			continue
		}
		if recent, err := journal.Recent(10); err != nil || len(recent) != epoch-1 {
			t.Fatalf("before epoch %d the evidence is %+v (%v)", epoch, recent, err)
		}
		testkit.Check(t, journal.Record(Evidence{Kind: kind, Epoch: uint64(epoch)}))
	}
	if recent, err := journal.Recent(2); err != nil || len(recent) != 2 || recent[0].Epoch != 2 || recent[1].Epoch != 3 {
		t.Errorf("the last two are %+v (%v)", recent, err)
	}
}

func FuzzDecode(f *testing.F) {
	text, _ := encode(sample())
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		if state, err := decode(text); err == nil {
			if _, err := encode(state); err != nil {
				t.Errorf("a journal that was read cannot be written: %v", err)
			}
		}
	})
}
