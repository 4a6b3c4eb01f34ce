package signing

import (
	"bytes"
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
)

const vectorsFile = "testdata/vectors.json"

var update = flag.Bool("update", false, "write "+vectorsFile+" again")

func must[V any](value V, err error) V { return testkit.Must(value, err) }

// vectors are named byte strings. The file holds them in hexadecimal.
type vectors map[string][]byte

func loadVectors() vectors {
	var texts map[string]string
	if err := json.Unmarshal(must(os.ReadFile(vectorsFile)), &texts); err != nil {
		panic(err)
	}
	v := vectors{}
	for name, text := range texts {
		v[name] = must(hex.DecodeString(text))
	}
	return v
}

func (v vectors) cluster() *Cluster {
	return &Cluster{ID: ClusterID(v["cluster_id"]), RootKey: PublicKey(v["root_key"])}
}

func (v vectors) key(name string) *PrivateKey { return KeyFromSeed([32]byte(v[name+"_seed"])) }

func (v vectors) receipt() *api.Receipt {
	receipt := new(api.Receipt)
	return must(receipt, proto.Unmarshal(v["receipt"], receipt))
}

func (v vectors) roster() *Roster { return must(v.cluster().VerifyRoster(v.receipt().Roster)) }

func (v vectors) request() *api.Request {
	return &api.Request{Body: v["request_body"], Signature: v["request_signature"], Items: v["items"]}
}

// The rest of this file follows docs/formats.md with the standard library, and calls nothing in this package.

func sum(parts ...[]byte) []byte {
	hash := sha256.Sum256(slices.Concat(parts...))
	return hash[:]
}

func labelled(kind string, parts ...[]byte) []byte {
	return append([]byte("tocsin/v1/"+kind+"\x00"), slices.Concat(parts...)...)
}

func u64(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }

func encoded(message proto.Message) []byte {
	return must(proto.MarshalOptions{Deterministic: true}.Marshal(message))
}

func naiveRoot(leaves [][]byte) []byte {
	if len(leaves) == 1 {
		return sum([]byte{0}, leaves[0])
	}
	split := 1
	for 2*split < len(leaves) {
		split *= 2
	}
	return sum([]byte{1}, naiveRoot(leaves[:split]), naiveRoot(leaves[split:]))
}

func (v vectors) newKey(name string) []byte {
	v[name+"_seed"] = sum([]byte(name))
	v[name+"_key"] = ed25519.NewKeyFromSeed(v[name+"_seed"]).Public().(ed25519.PublicKey)
	return v[name+"_key"]
}

func (v vectors) sign(signer, kind string, parts ...[]byte) []byte {
	return ed25519.Sign(ed25519.NewKeyFromSeed(v[signer+"_seed"]), labelled(kind, parts...))
}

// vectorTime is 2026-01-01T00:00:00Z.
const vectorTime = 1767225600_000000000

func (v vectors) addRoster() *api.SignedRoster {
	v["cluster_id"] = sum([]byte("cluster"))[:16]
	v.newKey("root")
	v["delegation_body"] = encoded(&api.Delegation{Version: 1, Cluster: v["cluster_id"], Generation: 1, Serial: 1, RefresherKey: v.newKey("refresher"), Expires: vectorTime + 1e15})
	v["delegation_signature"] = v.sign("root", "delegation", v["delegation_body"])
	roster := &api.Roster{Version: 1, Cluster: v["cluster_id"], Generation: 1, Delegation: 1, Epoch: 1, Semantics: 1, Leader: 1, BaseRoot: sum(), Issued: vectorTime, Genesis: &api.Genesis{}}
	for slot := 1; slot <= 4; slot++ {
		name := fmt.Sprint("slot", slot)
		roster.Members = append(roster.Members, &api.Member{Instance: name, TlsKey: sum([]byte("tls of " + name)), SigningKey: v.newKey(name)})
	}
	v["roster_body"] = encoded(roster)
	v["roster_hash"], v["roster_signature"] = sum(v["roster_body"]), v.sign("refresher", "roster", v["roster_body"])
	return &api.SignedRoster{Body: v["roster_body"], Signature: v["roster_signature"], Delegation: &api.SignedDelegation{Body: v["delegation_body"], Signature: v["delegation_signature"]}}
}

func (v vectors) addRequest() (items [][]byte) {
	for i, n := range []*api.Notification{
		{Service: "https://maps.example/v1", Type: "ThreatLevelChange", Subtype: "DDoS attack", Value: &api.Notification_Number{Number: 0.75}},
		{Service: "weather", Type: "ContextChange", Value: &api.Notification_Text{Text: "007"}},
		{Service: "weather", Type: "ServiceChange", Value: &api.Notification_Json{Json: `{"plan":2}`}},
	} {
		name := fmt.Sprint("item", i)
		v[name] = append(sum([]byte(name))[:16], encoded(n)...)
		items = append(items, v[name])
	}
	v["items"], v["items_root"] = encoded(&api.Items{Items: items}), naiveRoot(items)
	v["request_body"] = encoded(&api.RequestBody{
		Version: 1, Cluster: v["cluster_id"], Generation: 1, Key: v.newKey("publisher"), Stream: append(u64(vectorTime), u64(7)...), Sequence: 1,
		Action: &api.RequestBody_Publish{Publish: &api.Publish{Channel: "pub", Count: 3, Root: v["items_root"]}},
	})
	v["request_hash"], v["request_signature"] = sum(v["request_body"]), v.sign("publisher", "request", v["request_body"])
	v["wire_hash"] = sum(sum(v["request_body"]), sum(v["request_signature"]), sum(v["items"]))
	return items
}

func (v vectors) addReceipt(roster *api.SignedRoster, items [][]byte) {
	v["record0"] = encoded(&api.Record{Epoch: 1, Time: vectorTime, EndsBlock: true, Roster: encoded(roster)})
	v["record1"] = encoded(&api.Record{
		Epoch: 1, RaftIndex: 3, Time: vectorTime, EndsBlock: true, Body: v["request_body"], Signature: v["request_signature"],
		Outcome: &api.Outcome{Principal: "publisher", FirstOffset: 1},
	})
	v["ledger_root"] = naiveRoot([][]byte{v["record0"], v["record1"]})
	certificate := &api.Quorum{RosterHash: v["roster_hash"], Size: 2, Root: v["ledger_root"]}
	for _, slot := range []byte{1, 2, 4} {
		name := fmt.Sprint("slot", slot)
		for _, round := range []string{"witness", "commit"} {
			v[name+"_"+round] = v.sign(name, round, v["roster_hash"], []byte{slot}, u64(2), v["ledger_root"])
		}
		certificate.Signatures = append(certificate.Signatures, &api.SlotSignature{Slot: uint32(slot), Signature: v[name+"_commit"]})
	}
	v["receipt"] = encoded(&api.Receipt{Record: v["record1"], Index: 1, Path: [][]byte{naiveRoot([][]byte{v["record0"]})}, Certificate: certificate, Roster: roster})
	text := base64.StdEncoding.EncodeToString
	v["receipt_line"] = fmt.Appendf(nil, `{"format":"tocsin-receipt","version":1,"outcome":"accepted","offset":1,"time":"2026-01-01T00:00:00Z",`+
		`"publisher":"publisher","channel":"pub","service":"https://maps.example/v1","type":"ThreatLevelChange","subtype":"DDoS attack","value":0.75,`+
		`"proof":{"salt":%q,"item":0,"path":[%q,%q],"ledger":%q}}`, text(items[0][:16]), text(naiveRoot(items[1:2])), text(naiveRoot(items[2:])), text(v["receipt"]))
}

func (v vectors) addVouch() {
	v["subscription"] = encoded(&api.Subscription{Channel: "pub"})
	v["chain0"] = sum(labelled("chain", make([]byte, 32), v["subscription"]))
	head := encoded(&api.Output{Record: 1, Item: 1, Offset: 1, Time: vectorTime, Publisher: "publisher"})
	v["output"] = slices.Concat(head, encoded(&api.Output{Salt: v["item0"][:16], Notification: v["item0"][16:]}))
	v["chain1"] = sum(v["chain0"], sum([]byte{0}, v["item0"]), head)
	v["reader_secret"], v["broker_secret"], v["nonce"] = sum([]byte("reader")), sum([]byte("broker")), sum([]byte("nonce"))[:16]
	reader, broker := must(ecdh.X25519().NewPrivateKey(v["reader_secret"])), must(ecdh.X25519().NewPrivateKey(v["broker_secret"]))
	v["attach"] = encoded(&api.Attach{Version: 1, Cluster: v["cluster_id"], Slot: 2, Subscription: v["subscription"], Digest: v["chain0"], Share: reader.PublicKey().Bytes(), Nonce: v["nonce"]})
	v["agreement_body"] = append(sum(v["attach"]), broker.PublicKey().Bytes()...)
	transcript := slices.Concat(v["roster_hash"], []byte{2}, v["agreement_body"])
	v["agreement_signature"], v["reader_signature"] = v.sign("slot2", "agreement", transcript), v.sign("publisher", "reader", transcript)
	v["session_key"] = must(hkdf.Key(sha256.New, must(reader.ECDH(broker.PublicKey())), nil, string(labelled("vouch", transcript)), 32))
	mac := hmac.New(sha256.New, v["session_key"])
	mac.Write(labelled("vouch", u64(1), u64(2), v["chain1"], v["nonce"]))
	v["vouch_mac"] = mac.Sum(nil)
}

func TestVectorsAreWhatTheFormatsSay(t *testing.T) {
	v := vectors{}
	v.addReceipt(v.addRoster(), v.addRequest())
	v.addVouch()
	texts := map[string]string{}
	for name, value := range v {
		texts[name] = hex.EncodeToString(value)
	}
	text := append(must(json.MarshalIndent(texts, "", "  ")), '\n')
	if *update {
		testkit.Check(t, os.WriteFile(vectorsFile, text, 0o644))
	}
	if !bytes.Equal(text, must(os.ReadFile(vectorsFile))) {
		t.Errorf("%s differs. Released formats never change; after adding a vector, run this test with -update", vectorsFile)
	}
}
