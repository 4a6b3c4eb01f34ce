package signing

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/big"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
)

func (v vectors) body() *api.RequestBody {
	body := new(api.RequestBody)
	return must(body, proto.Unmarshal(v["request_body"], body))
}

// verdict returns the reason for which a request is rejected, or "".
func (v vectors) verdict(wire *api.Request) string {
	request, err := ParseRequest(wire)
	if err == nil {
		err = request.Verify(v.cluster().ID, 1)
	}
	rejection := new(RejectionError)
	if err != nil && !errors.As(err, &rejection) {
		return err.Error()
	}
	return rejection.Reason
}

func TestRequestVector(t *testing.T) {
	v := loadVectors()
	body := v.body()
	body.Action = &api.RequestBody_Publish{Publish: must(DescribeItems("pub", v["items"]))}
	request := must(SignRequest(v.key("publisher"), body, v["items"], 0))
	if !proto.Equal(request.Wire, v.request()) || request.Hash != Hash(v["request_hash"]) || WireHash(request.Wire) != Hash(v["wire_hash"]) {
		t.Errorf("got %v", request.Wire)
	}
	if reason := v.verdict(v.request()); reason != "" {
		t.Error(reason)
	}
}

func TestEveryByteOfARequestCounts(t *testing.T) {
	v := loadVectors()
	for _, part := range []string{"request_body", "request_signature", "items"} {
		whole := v[part]
		for at := range whole {
			if v[part] = flipped(whole, at); v.verdict(v.request()) == "" {
				t.Errorf("byte %d of the %s may change", at, part)
			}
		}
		v[part] = whole
	}
}

func TestRequestsAreRejectedByName(t *testing.T) {
	v := loadVectors()
	signed := func(items []byte, change func(*api.RequestBody)) *api.Request {
		body := v.body()
		change(body)
		return &api.Request{Body: encoded(body), Signature: v.sign("publisher", "request", encoded(body)), Items: items}
	}
	items, unchanged := v["items"], func(*api.RequestBody) {}
	for name, test := range map[string]struct {
		request *api.Request
		reason  string
	}{
		"nothing":         {nil, RejectMalformed},
		"version":         {signed(items, func(b *api.RequestBody) { b.Version = 2 }), RejectMalformed},
		"sequence 0":      {signed(items, func(b *api.RequestBody) { b.Sequence = 0 }), RejectMalformed},
		"short stream":    {signed(items, func(b *api.RequestBody) { b.Stream = b.Stream[1:] }), RejectMalformed},
		"large body":      {signed(items, func(b *api.RequestBody) { b.GetPublish().Channel = strings.Repeat("x", MaxBodyBytes) }), RejectOversized},
		"many items":      {signed(items, func(b *api.RequestBody) { b.GetPublish().Count = MaxItems + 1 }), RejectOversized},
		"large items":     {signed(make([]byte, MaxItemsBytes+1), unchanged), RejectOversized},
		"cluster":         {signed(items, func(b *api.RequestBody) { b.Cluster = nil }), RejectWrongCluster},
		"generation":      {signed(items, func(b *api.RequestBody) { b.Generation = 2 }), RejectWrongCluster},
		"another's key":   {signed(items, func(b *api.RequestBody) { b.Key = v["root_key"] }), RejectBadSignature},
		"another label":   {&api.Request{Body: v["request_body"], Signature: v.sign("publisher", "approval", v["request_body"]), Items: items}, RejectBadSignature},
		"count":           {signed(items, func(b *api.RequestBody) { b.GetPublish().Count = 2 }), RejectWrongItems},
		"empty batch":     {signed(nil, func(b *api.RequestBody) { b.GetPublish().Count, b.GetPublish().Root = 0, sum() }), RejectWrongItems},
		"padded length":   {signed(slices.Concat([]byte{items[0], items[1] | 0x80, 0}, items[2:]), unchanged), RejectWrongItems},
		"items for other": {signed(items, func(b *api.RequestBody) { b.Action = &api.RequestBody_Unsubscribe{} }), RejectWrongItems},
	} {
		if reason := v.verdict(test.request); reason != test.reason {
			t.Errorf("%s: got %q, not %s", name, reason, test.reason)
		}
	}
}

// smallOrder holds points of order 1, 2, 4 and 8. The last three are not in their canonical encoding.
var smallOrder = []string{
	"0100000000000000000000000000000000000000000000000000000000000000",
	"ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
	"0000000000000000000000000000000000000000000000000000000000000080",
	"c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
	"0100000000000000000000000000000000000000000000000000000000000080",
	"eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
	"edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff",
}

// plusGroupOrder returns the same signature with an S that is not reduced.
func plusGroupOrder(signature []byte) []byte {
	order, _ := new(big.Int).SetString("1000000000000000000000000000000014def9dea2f79cd65812631a5cf5d3ed", 16)
	s := slices.Clone(signature[32:])
	slices.Reverse(s)
	order.Add(order, new(big.Int).SetBytes(s)).FillBytes(s)
	slices.Reverse(s)
	return slices.Concat(signature[:32], s)
}

// Ed25519 verifiers differ on these. A broker that checks one alone must agree with one that checks it in a batch.
func TestOddSignaturesFollowZIP215AloneAndInBatches(t *testing.T) {
	v := loadVectors()
	var requests []*Request
	var valid []bool
	add := func(key, signature []byte, want bool) {
		body := v.body()
		body.Key = key
		requests = append(requests, must(ParseRequest(&api.Request{Body: encoded(body), Signature: signature, Items: v["items"]})))
		valid = append(valid, want)
	}
	zero, offCurve := make([]byte, 32), append([]byte{2}, make([]byte, 31)...)
	for _, key := range smallOrder {
		for _, r := range smallOrder {
			add(must(hex.DecodeString(key)), append(must(hex.DecodeString(r)), zero...), true)
		}
	}
	add(v["publisher_key"], v["request_signature"], true)
	allValid := len(requests)
	add(v["publisher_key"], plusGroupOrder(v["request_signature"]), false)
	add(v["publisher_key"], slices.Concat(zero, zero), false)
	add(offCurve, slices.Concat(zero, zero), false)
	add(zero, slices.Concat(offCurve, zero), false)
	for _, size := range []int{1, smallestBatch, allValid, len(requests)} {
		var results []error
		for batch := range slices.Chunk(requests, size) {
			results = append(results, VerifyRequests(batch, v.cluster().ID, 1)...)
		}
		for i, err := range results {
			if (err == nil) != valid[i] {
				t.Errorf("in batches of %d, key %s with signature %x: %v", size, requests[i].Key, requests[i].Wire.Signature, err)
			}
		}
	}
}

func TestItemsAreSaltedAfresh(t *testing.T) {
	if bytes.Equal(AppendItem(nil, []byte("same")), AppendItem(nil, []byte("same"))) {
		t.Error("two items have one salt")
	}
}

func TestApprovalCoversItsCommand(t *testing.T) {
	key := GenerateKey()
	approval := Approve(key, []byte("command"))
	if signer, err := VerifyApproval(approval, []byte("command")); err != nil || signer != key.Public() {
		t.Errorf("got %v, %v", signer, err)
	}
	if _, err := VerifyApproval(approval, []byte("another")); !errors.Is(err, ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

func FuzzRequest(f *testing.F) {
	v := loadVectors()
	f.Add(v["request_body"], v["request_signature"], v["items"])
	f.Fuzz(func(t *testing.T, body, signature, items []byte) {
		if v.verdict(&api.Request{Body: body, Signature: signature, Items: items}) == "" && bytes.Equal(body, v["request_body"]) && !bytes.Equal(items, v["items"]) {
			t.Errorf("one body passes with other items: %x", items)
		}
		var list api.Items
		if publish, err := DescribeItems("pub", items); err == nil && len(items) > 0 {
			if proto.Unmarshal(items, &list) != nil || int(publish.Count) != len(list.Items) || !bytes.Equal(publish.Root, naiveRoot(list.Items)) {
				t.Errorf("the stock parser reads %x otherwise", items)
			}
		}
	})
}

func TestLongListsAreRejectedBeforeTheyAreParsed(t *testing.T) {
	const half = maxListEntries/2 + 1
	subscribe := func(s *api.Subscription) *api.RequestBody {
		return &api.RequestBody{Action: &api.RequestBody_Subscribe{Subscribe: &api.Subscribe{Subscription: s}}}
	}
	for name, body := range map[string]*api.RequestBody{
		"attributes": subscribe(&api.Subscription{Equals: slices.Repeat([]*api.Attribute{{}}, half)}),
		"publishers": subscribe(&api.Subscription{Publishers: make([]string, half)}),
		"approvals":  {Action: &api.RequestBody_Admin{Admin: &api.Admin{Approvals: slices.Repeat([]*api.Approval{{}}, half)}}},
	} {
		body.Stream, body.Sequence = make([]byte, 16), 1
		request, err := SignRequest(GenerateKey(), body, nil, 0)
		testkit.Check(t, err)
		// Parsing would join the lists of the two copies.
		_, err = ParseRequest(&api.Request{Body: bytes.Repeat(request.Wire.Body, 2), Signature: request.Wire.Signature})
		if rejection := new(RejectionError); !errors.As(err, &rejection) || rejection.Reason != RejectOversized {
			t.Errorf("too many %s give %v", name, err)
		}
	}
}
