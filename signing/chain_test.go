package signing

import (
	"bytes"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
)

func bytesField(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

func TestAnOutputThatALinkCouldMistakeForAnotherIsRefused(t *testing.T) {
	head, item := bytesField(6, []byte("ann")), []byte("0123456789abcdef and a notification")
	salt, notification := bytesField(fieldSalt, item[:SaltSize]), bytesField(fieldNotification, item[SaltSize:])
	testkit.Check(t, new(Chain).LinkOutput(slices.Concat(head, salt, notification)))
	for name, output := range map[string][]byte{
		"a longer salt":         slices.Concat(head, bytesField(fieldSalt, item[:SaltSize+1]), bytesField(fieldNotification, item[SaltSize+1:])),
		"no salt":               slices.Concat(head, bytesField(fieldNotification, item)),
		"a second notification": slices.Concat(head, salt, notification, notification),
		"a field behind them":   slices.Concat(head, salt, notification, bytesField(6, []byte("bob"))),
		"a cut notification":    slices.Concat(head, salt, notification[:9]),
	} {
		if chain := new(Chain); chain.LinkOutput(output) == nil || chain.Count != 0 {
			t.Errorf("an output with %s was linked", name)
		}
	}
}

func FuzzOutputsWithOneLinkAreTheSame(f *testing.F) {
	output := loadVectors()["output"]
	f.Add(output, output)
	f.Add(output, append(bytes.Clone(output), bytesField(6, []byte("bob"))...))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		var chainA, chainB Chain
		var readA, readB api.Output
		if chainA.LinkOutput(a) != nil || chainB.LinkOutput(b) != nil || chainA != chainB || proto.Unmarshal(a, &readA) != nil {
			return
		}
		if proto.Unmarshal(b, &readB) != nil || !proto.Equal(&readA, &readB) {
			t.Fatalf("%v and %v have one link", &readA, &readB)
		}
	})
}
