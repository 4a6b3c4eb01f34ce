package escrow

import (
	"bytes"
	"errors"
	"math/bits"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/testkit"
)

var roster = &api.SignedRoster{Body: []byte("the next roster"), Signature: bytes.Repeat([]byte("signed, "), 8)}

func TestMoreThanFSharesOpenItAndLiesChangeNothing(t *testing.T) {
	for _, members := range []int{4, 7} {
		escrows, err := Seal(roster, members)
		testkit.Check(t, err)
		for honest := range uint(1) << members {
			shares := [][]byte{nil}
			for i := range escrows {
				// The others give their neighbour's share for their own.
				shares = append(shares, escrows[(i+1-int(honest>>i&1))%members].Share)
			}
			signature, err := Open(escrows[0].Roster, shares)
			if enough := bits.OnesCount(honest) > (members-1)/3; enough != bytes.Equal(signature, roster.Signature) || enough == errors.Is(err, ErrTooFew) {
				t.Fatalf("the shares %b of %d give %q: %v", honest, members, signature, err)
			}
		}
	}
}

func TestFSharesDoNotGiveTheKey(t *testing.T) {
	escrows, err := Seal(roster, 7)
	testkit.Check(t, err)
	// Two liars pass the roster off as one of four members, for which two shares would do.
	sealed := proto.CloneOf(escrows[0].Roster)
	sealed.ShareHashes = sealed.ShareHashes[:4]
	if signature, err := Open(sealed, [][]byte{nil, escrows[0].Share, escrows[1].Share}); err == nil {
		t.Errorf("they have %q", signature)
	}
}

func FuzzOpen(f *testing.F) {
	escrows, _ := Seal(roster, 4)
	seed, _ := proto.Marshal(escrows[0].Roster)
	f.Add(seed, escrows[0].Share, escrows[1].Share)
	f.Fuzz(func(t *testing.T, encoded, first, second []byte) {
		sealed := new(peerapi.SealedRoster)
		if proto.Unmarshal(encoded, sealed) != nil {
			return
		}
		if signature, err := Open(sealed, [][]byte{nil, first, second}); err == nil && !bytes.Equal(signature, roster.Signature) {
			t.Errorf("it opens to %q", signature)
		}
	})
}
