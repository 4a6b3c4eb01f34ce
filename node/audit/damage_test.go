package audit

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/signing"
)

func (h *history) testDamage(t *testing.T) {
	archive := must(consensus.OpenArchive(h.File, bytes.NewReader(h.trimmed)))(t)
	checkpoint, first := must(archive.Entry(archive.StateAt))(t), must(archive.Entry(archive.Floor))(t)
	last := first
	for index := archive.Floor; index < archive.Ledger.Size; index++ {
		if entry := must(archive.Entry(index))(t); entry.Request != nil && entry.Request.Body.GetPublish() != nil {
			last = entry
		}
	}
	flip := func(part []byte) []byte {
		at := bytes.Index(h.trimmed, part)
		if at < 0 || len(part) == 0 {
			t.Fatalf("the backup does not hold %q", part)
		}
		damaged := slices.Clone(h.trimmed)
		damaged[at+len(part)-1] ^= 1
		return damaged
	}
	for _, c := range []struct {
		part, named string
		backup      []byte
	}{
		{"format", "Tocsin backup", flip([]byte("tocsin archive 1"))},
		{"certificate", "signature", flip(archive.Ledger.Root[:])},
		{"roster", "roster", flip(archive.Roster.Signed.Body)},
		{"delegation", "delegation", flip(archive.Roster.Signed.Delegation.Signature)},
		{"checkpoint", "checkpoint", flip(checkpoint.Record.Checkpoint.StateHash)},
		{"state", "the state", flip(archive.State)},
		{"request", "not the certified ones", flip(last.Record.Body)},
		{"signature", "not the certified ones", flip(last.Record.Signature)},
		{"content", "wrong_items", flip(last.Request.Wire.Items)},
		{"end", "cut short", h.trimmed[:len(h.trimmed)-1]},
		{"tail", "follows the end", append(slices.Clone(h.trimmed), 0)},
	} {
		if _, err := h.open(t, c.backup); err == nil || !strings.Contains(err.Error(), c.named) {
			t.Errorf("damage to the %s gives %v, want %q", c.part, err, c.named)
		}
	}
	for at := 0; at < len(h.whole); at += 101 {
		damaged := slices.Clone(h.whole)
		damaged[at] ^= 1 << (at % 8)
		if _, err := h.open(t, damaged); err == nil {
			t.Errorf("a flipped bit in byte %d of %d passes the audit", at, len(damaged))
		}
	}
}

// A lie changes the first record that it can, and reports whether it did.
type lie func(*consensus.Entry) bool

func onRequest(change func(*consensus.Entry, *api.RequestBody, *api.Outcome) bool) lie {
	return func(e *consensus.Entry) bool { return e.Request != nil && change(e, e.Request.Body, e.Record.Outcome) }
}

func onLaterRoster(change func(*consensus.Entry)) lie {
	return func(e *consensus.Entry) bool {
		if e.Roster == nil || e.Index == 0 {
			return false
		}
		roster := *e.Roster
		e.Roster = &roster
		change(e)
		return true
	}
}

// testLies changes records behind the archive's checks, as a quorum of stolen keys could.
func (h *history) testLies(t *testing.T) {
	archive := must(consensus.OpenArchive(h.File, bytes.NewReader(h.whole)))(t)
	resigned := func(key *signing.PrivateKey, change func(*api.RequestBody)) lie {
		return onRequest(func(e *consensus.Entry, body *api.RequestBody, _ *api.Outcome) bool {
			if !body.GetSubscribe().GetSubscription().GetLatest() {
				return false
			}
			body = proto.CloneOf(body)
			change(body)
			e.Request = must(signing.SignRequest(key, body, nil, 0))(t)
			return true
		})
	}
	var earlier *signing.Request
	for named, tell := range map[string]lie{
		"its signature is not": onRequest(func(e *consensus.Entry, _ *api.RequestBody, _ *api.Outcome) bool {
			e.Request = must(signing.ParseRequest(&api.Request{Body: e.Record.Body, Signature: bytes.Repeat([]byte{1}, 64)}))(t)
			return true
		}),
		"did not hold the key":          resigned(h.revoked, func(*api.RequestBody) {}),
		"another cluster or generation": resigned(h.revoked, func(body *api.RequestBody) { body.Generation++ }),
		`its verdict is "accepted", and the rules give "not_permitted"`: onRequest(func(_ *consensus.Entry, body *api.RequestBody, o *api.Outcome) bool {
			refused := body.GetSubscribe() != nil && o.Refusal != ""
			o.Refusal = ""
			return refused
		}),
		"other offsets": onRequest(func(_ *consensus.Entry, _ *api.RequestBody, o *api.Outcome) bool {
			had := len(o.Duplicates) > 0
			o.Duplicates = nil
			return had
		}),
		"it is repeated": onRequest(func(e *consensus.Entry, body *api.RequestBody, _ *api.Outcome) bool {
			if body.GetAdmin() == nil {
				return false
			}
			e.Request, earlier = earlier, e.Request
			return e.Request != nil
		}),
		"names another state": func(e *consensus.Entry) bool {
			if e.Record.Checkpoint != nil {
				e.Record.Checkpoint.StateHash[0]++
			}
			return e.Record.Checkpoint != nil
		},
		"its time lies before":       func(e *consensus.Entry) bool { e.Record.Time -= int64(time.Hour); return e.Index == 3 },
		"no roster has started":      func(e *consensus.Entry) bool { e.Record.Epoch++; return e.Request != nil },
		"no request, roster or":      func(e *consensus.Entry) bool { had := e.Request != nil; e.Request = nil; return had },
		"starts from another ledger": onLaterRoster(func(e *consensus.Entry) { e.Roster.Base.Root[0]++ }),
		"does not outrank":           onLaterRoster(func(e *consensus.Entry) { e.Roster.Epoch, e.Record.Epoch = 1, 1 }),
		"it claims epoch":            onLaterRoster(func(e *consensus.Entry) { e.Record.Epoch++ }),
		"use a newer one":            onLaterRoster(func(e *consensus.Entry) { e.Roster.Semantics++ }),
		"is not the last in the ledger": func(e *consensus.Entry) bool {
			return e.Record.Epoch == archive.Roster.Epoch && onLaterRoster(func(e *consensus.Entry) { e.Roster.Hash[0]++ })(e)
		},
	} {
		told := false
		_, err := verify(t.Context(), h.File.ID, archive, func(index uint64) (*consensus.Entry, error) {
			truth := must(archive.Entry(index))(t)
			changed := *truth
			changed.Record = proto.CloneOf(truth.Record)
			if told || !tell(&changed) {
				return truth, nil
			}
			told = true
			return &changed, nil
		})
		if err == nil || !strings.Contains(err.Error(), named) {
			t.Errorf("got %v, want %q", err, named)
		}
	}
}
