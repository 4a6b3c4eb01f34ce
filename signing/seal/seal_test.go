package seal_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/signing/seal"
)

func must[V any](value V, err error) V { return testkit.Must(value, err) }

var check = testkit.Check

var wantError = testkit.WantError

func text(name, value string) *api.Attribute {
	return &api.Attribute{Name: name, Value: &api.Attribute_Text{Text: value}}
}

func resume() *api.Notification {
	return &api.Notification{
		Service: "jobs", Type: "resume", Subtype: "full time", Id: "r1", Value: &api.Notification_Text{Text: "ten years underwater"},
		Attributes: []*api.Attribute{text("skill", "welding"), text("phone", "555-0100"), text("region", "north")},
	}
}

var ann, bob, eve = must(seal.GenerateKey()), must(seal.GenerateKey()), must(seal.GenerateKey())

func member(name string, key *seal.Key) seal.Member {
	return seal.Member{Name: name, Recipient: key.Recipient()}
}

func box(key *seal.Key, group *seal.Group) *seal.Box {
	return must(seal.New(seal.Config{Key: key, Group: group}))
}

func opens(b *seal.Box, sealed *api.Notification) bool {
	plain, err := b.Open(sealed)
	return err == nil && proto.Equal(plain, resume())
}

func TestOnlyRecipientsOpen(t *testing.T) {
	sealer := must(seal.New(seal.Config{Recipients: []string{ann.Recipient(), bob.Recipient()}, Clear: []string{"region"}}))
	sealed := must(sealer.Seal(resume()))
	wire := must(proto.Marshal(sealed))
	for word, visible := range map[string]bool{"underwater": false, "welding": false, "phone": false, "north": true, "jobs": true} {
		if bytes.Contains(wire, []byte(word)) != visible {
			t.Errorf("%q should be visible: %t", word, visible)
		}
	}
	if !opens(box(ann, nil), sealed) || !opens(box(bob, nil), sealed) {
		t.Error("a recipient cannot open it")
	}
	if _, err := box(eve, nil).Open(sealed); !errors.Is(err, seal.ErrNotRecipient) {
		t.Errorf("a stranger gets %v", err)
	}
	if !opens(box(eve, nil), resume()) {
		t.Error("a plain notification does not pass through")
	}
}

func TestAlteredNotificationsDoNotOpen(t *testing.T) {
	sealed := must(must(seal.New(seal.Config{Recipients: []string{ann.Recipient()}, Clear: []string{"region", "value"}})).Seal(resume()))
	changes := []func(*api.Notification){
		func(n *api.Notification) { n.Service = "other" },
		func(n *api.Notification) { n.Type = "other" },
		func(n *api.Notification) { n.Subtype = "other" },
		func(n *api.Notification) { n.Value = &api.Notification_Number{Number: 1} },
		func(n *api.Notification) { n.Attributes[0] = text("region", "south") },
	}
	for i := range sealed.Sealed.Ciphertext {
		changes = append(changes, func(n *api.Notification) { n.Sealed.Ciphertext[i] ^= 1 })
	}
	for i, change := range changes {
		altered := proto.CloneOf(sealed)
		change(altered)
		if _, err := box(ann, nil).Open(altered); err == nil {
			t.Errorf("change %d went unnoticed", i)
		}
	}
	if !opens(box(ann, nil), &api.Notification{Type: "resume", Sealed: sealed.Sealed}) {
		t.Error("it does not open after a transform has dropped fields")
	}
}

func TestALevelIsNeverReplacedOrLeakedSilently(t *testing.T) {
	threat := &api.Notification{Service: "s", Type: "ThreatLevelChange", Value: &api.Notification_Number{Number: 0.9}}
	config := seal.Config{Recipients: []string{ann.Recipient()}}
	_, err := must(seal.New(config)).Seal(threat)
	wantError(t, err, "leave the value clear")
	config.Clear = []string{"value"}
	if sealed := must(must(seal.New(config)).Seal(threat)); sealed.GetNumber() != 0.9 {
		t.Errorf("got %v", sealed)
	}
}

func TestALeaverOpensNothingNew(t *testing.T) {
	group := must(seal.NewGroup(nil, member("ann", ann), member("bob", bob)))
	before, leaver := must(box(nil, group).Seal(resume())), box(bob, group)
	check(t, group.Remove(ann, "bob"))
	after := must(box(nil, group).Seal(resume()))
	if !opens(leaver, before) || opens(leaver, after) {
		t.Error("the leaver should open the earlier notification only")
	}
	_, err := seal.New(seal.Config{Key: bob, Group: group})
	wantError(t, err, "not a member")
	check(t, group.Add(ann, member("eve", eve)))
	for _, key := range []*seal.Key{ann, eve} {
		if b := box(key, group); !opens(b, before) || !opens(b, after) {
			t.Errorf("the %s should open both", key)
		}
	}
	wantError(t, group.Remove(eve, "eve"), "cannot remove themselves")
	wantError(t, group.Remove(eve, "ann", "nobody"), "no member named")
	wantError(t, group.Add(eve, member("ann 2", ann)), "same key")
	if len(group.Members()) != 2 || group.Generation() != 2 {
		t.Errorf("refused changes left %v at key %d", group.Members(), group.Generation())
	}
}

func TestTokens(t *testing.T) {
	writer := seal.Member{Name: "bob", Recipient: bob.Recipient(), PublishOnly: true}
	group := must(seal.NewGroup([]string{"skill", "hobby"}, member("ann", ann), writer))
	token := func(attribute *api.Attribute) string { return box(ann, group).Blind(attribute).GetText() }
	sealed := must(box(bob, group).Seal(resume()))
	welding := token(text("skill", "welding"))
	if len(sealed.Attributes) != 1 || sealed.Attributes[0].GetText() != welding || strings.Contains(welding, "welding") {
		t.Fatalf("brokers see %v, and the filter is %s", sealed.Attributes, welding)
	}
	if !opens(box(ann, group), sealed) || opens(box(bob, group), sealed) {
		t.Error("only the member who reads should open it")
	}
	if welding == token(text("skill", "diving")) || welding == token(text("hobby", "welding")) || token(text("region", "north")) != "north" {
		t.Error("tokens must differ by name and value, and leave other attributes alone")
	}
	if token(text("skill", "7")) != token(&api.Attribute{Name: "skill", Value: &api.Attribute_Number{Number: 7}}) {
		t.Error("7 and \"7\" have different tokens")
	}
	wantError(t, group.Rotate(bob, false), "may only publish")
	_, err := seal.New(seal.Config{Group: group})
	wantError(t, err, "takes the sealing key")
	for _, newTokens := range []bool{false, true} {
		check(t, group.Rotate(ann, newTokens))
		if changed := token(text("skill", "welding")) != welding; changed != newTokens || !opens(box(ann, group), sealed) {
			t.Errorf("rotating with new tokens %t changed them: %t", newTokens, changed)
		}
	}
}

func TestFiles(t *testing.T) {
	keyPath, groupPath := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "group")
	check(t, ann.Save(keyPath))
	check(t, must(seal.NewGroup(nil, member("ann", ann), member("bob", bob))).Save(groupPath))
	if bob.Save(keyPath) == nil || must(seal.LoadKey(keyPath)).Recipient() != ann.Recipient() {
		t.Error("a key was overwritten")
	}
	if _, err := age.ParseIdentities(bytes.NewReader(must(os.ReadFile(keyPath)))); err != nil {
		t.Errorf("age cannot read the key: %v", err)
	}
	check(t, seal.UpdateGroup(groupPath, func(group *seal.Group) error {
		wantError(t, seal.UpdateGroup(groupPath, func(*seal.Group) error { return nil }), "under way")
		return group.Rotate(ann, false)
	}))
	wantError(t, seal.UpdateGroup(groupPath, func(group *seal.Group) error { return errors.Join(group.Rotate(ann, false), errors.New("no")) }), "no")
	check(t, seal.UpdateGroup(groupPath, func(*seal.Group) error { return nil }))
	if generation := must(seal.LoadGroup(groupPath)).Generation(); generation != 2 {
		t.Errorf("the group is at key %d", generation)
	}
	for _, path := range []string{keyPath, groupPath} {
		if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 {
			t.Errorf("%s has mode %o", path, mode)
		}
	}

	edit := func(path, old, changed string) string {
		edited := filepath.Join(t.TempDir(), "edited")
		check(t, os.WriteFile(edited, bytes.ReplaceAll(must(os.ReadFile(path)), []byte(old), []byte(changed)), 0o600))
		return edited
	}
	wantError(t, must(seal.LoadGroup(edit(groupPath, bob.Recipient(), eve.Recipient()))).Rotate(ann, false), "has been edited")
	_, err := seal.LoadGroup(edit(groupPath, `"version": 1`, `"version": 2`))
	wantError(t, err, "version 2")
	_, err = seal.LoadKey(edit(keyPath, "version 1", "version 2"))
	wantError(t, err, `version "2"`)
	_, err = seal.LoadKey(groupPath)
	wantError(t, err, "not a sealing key")
	_, err = seal.LoadKey(edit(keyPath, "\n", "\r\n"))
	check(t, err)
}

// FuzzOpen plays a publisher who seals arbitrary bytes to a real recipient.
func FuzzOpen(f *testing.F) {
	f.Add(append([]byte{1}, must(proto.Marshal(resume()))...))
	genuine := must(must(seal.New(seal.Config{Recipients: []string{ann.Recipient()}})).Seal(resume()))
	f.Fuzz(func(t *testing.T, plaintext []byte) {
		var ciphertext bytes.Buffer
		writer := must(age.Encrypt(&ciphertext, must(age.ParseX25519Recipient(ann.Recipient()))))
		must(writer.Write(plaintext))
		check(t, writer.Close())
		forged := proto.CloneOf(genuine)
		forged.Sealed.Ciphertext = ciphertext.Bytes()
		if plain, err := box(ann, nil).Open(forged); err == nil && (plain.Service != "jobs" || plain.Type != "resume" || plain.Value == nil) {
			t.Fatalf("it opened as %v", plain)
		}
	})
}

func TestAKeySavedAsUTF16Loads(t *testing.T) {
	key, path := must(seal.GenerateKey()), filepath.Join(t.TempDir(), "key")
	check(t, key.Save(path))
	wide := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	check(t, os.WriteFile(path, must(wide.Bytes(must(os.ReadFile(path)))), 0o600))
	if got, err := seal.LoadKey(path); err != nil || got.Recipient() != key.Recipient() {
		t.Error(got, err)
	}
}
