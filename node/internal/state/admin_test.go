package state_test

import (
	"strings"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/ledgertest"
	"github.com/tocsin/tocsin/node/internal/state"
)

func TestKeysAreRotatedAndRevoked(t *testing.T) {
	l := ledgertest.New(t)
	admin, old, fresh := l.As("admin"), l.As("publisher"), l.As("fresh")
	holding := func(keys ...[]byte) *api.Principal {
		return &api.Principal{Name: "publisher", Roles: []string{"publisher"}, Keys: keys}
	}
	both := l.Must(admin.Put(holding(old.Public(), fresh.Public())))
	for _, signer := range []*ledgertest.Signer{old, fresh} {
		if outcome := signer.Publish("pub", note("maps", 1)); outcome.GetPrincipal() != "publisher" || outcome.Refusal != "" {
			t.Fatal(outcome)
		}
	}
	revoked := l.Must(admin.Put(holding(fresh.Public())))
	expect(t, old.Publish("pub", note("maps", 1)), "no record")
	expect(t, fresh.Publish("pub", note("maps", 1)), "accepted")
	if s := l.Machine.State(); !s.HoldsKey("publisher", old.Key.Public(), both) || s.HoldsKey("publisher", old.Key.Public(), revoked) {
		t.Fatal("the history of the key is wrong")
	}
	l.Must(admin.Remove("publisher"))
	expect(t, fresh.Publish("pub", note("maps", 1)), "no record")
	expect(t, admin.Remove("publisher"), "unknown_principal")
}

func TestBadCommandsAreRefusedAndChangeNothing(t *testing.T) {
	l := ledgertest.New(t)
	admin := l.As("admin")
	send := func(command *api.Command) *api.Outcome { return admin.Administer(l.Admin(command)) }
	expect(t, l.As("publisher").Put(l.Principal("publisher", "admin")), "not_permitted")
	expect(t, l.As(state.RefresherPrincipal).Put(l.Principal("friend", "admin")), "not_permitted")
	for _, name := range []string{"", "$refresher", "key:00", "two\nlines", strings.Repeat("x", 257)} {
		expect(t, admin.Put(&api.Principal{Name: name}), "invalid_command", "name")
	}
	expect(t, admin.Put(&api.Principal{Name: "short", Keys: [][]byte{{1}}}), "invalid_command", "32 bytes")
	expect(t, admin.Put(&api.Principal{Name: "big", Roles: []string{strings.Repeat("x", 16<<10)}}), "invalid_command")
	expect(t, admin.Put(&api.Principal{Name: "thief", Keys: [][]byte{l.As("publisher").Public()}}), "key_in_use", "publisher")
	expect(t, admin.Put(&api.Principal{Name: "thief", Keys: [][]byte{l.As(state.RefresherPrincipal).Public()}}), "key_in_use")
	expect(t, admin.Apply("version: 1\nchanels: {}"), "invalid_policy")
	expect(t, send(&api.Command{Action: &api.Command_SetRetention{SetRetention: &api.Retention{AgeSeconds: -1}}}), "invalid_command")
	expect(t, send(&api.Command{Action: &api.Command_Refresh{Refresh: &api.Refresh{Slot: 8}}}), "invalid_command")
	expect(t, send(setApprovals(0)), "invalid_command")
	expect(t, send(&api.Command{}), "unknown_action")
	expect(t, admin.Administer(&api.Admin{Command: []byte{0xff}}), "invalid_command")
	beforeRestore := l.Admin(setApprovals(1))
	l.NextGeneration()
	expect(t, admin.Administer(beforeRestore), "invalid_command", "generation")
	if settings := l.Machine.State().SettingsAt(l.Size()); settings.Revision != 0 {
		t.Fatal(settings)
	}
}

func setApprovals(count uint32) *api.Command {
	return &api.Command{Action: &api.Command_SetApprovals{SetApprovals: count}}
}

func TestAdminsCannotLockThemselvesOut(t *testing.T) {
	l := ledgertest.New(t)
	admin := l.As("admin")
	l.Must(admin.Put(&api.Principal{Name: "keyless", Roles: []string{"admin"}}))
	expect(t, admin.Remove("admin"), "lockout")
	expect(t, admin.Put(l.Principal("admin")), "lockout")
	expect(t, admin.Put(&api.Principal{Name: "admin", Roles: []string{"admin"}}), "lockout")
	expect(t, admin.Administer(l.Admin(setApprovals(2))), "lockout")
	l.Must(admin.Put(l.Principal("heir", "admin")))
	expect(t, admin.Remove("admin"), "accepted")
}

func TestCommandsNeedKOfMAdmins(t *testing.T) {
	l := ledgertest.New(t)
	admin := l.As("admin")
	l.Must(admin.Put(&api.Principal{Name: "admin", Roles: []string{"admin"}, Keys: [][]byte{admin.Public(), l.As("spare key").Public()}}))
	l.Must(admin.Put(l.Principal("bea", "admin")))
	l.Must(admin.Put(l.Principal("cal", "admin")))
	l.Must(admin.Administer(l.Admin(setApprovals(2))))
	retain := func(bytes, revision uint64) *api.Command {
		return &api.Command{Revision: &revision, Action: &api.Command_SetRetention{SetRetention: &api.Retention{Bytes: bytes}}}
	}
	for _, approvers := range [][]string{nil, {"admin"}, {"spare key"}, {"publisher"}, {"stranger"}} {
		expect(t, admin.Administer(l.Admin(retain(1000, 4), approvers...)), "approvals_needed")
	}
	swapped := l.Admin(retain(1000, 4))
	swapped.Approvals = l.Admin(retain(2000, 4), "bea").Approvals
	expect(t, admin.Administer(swapped), "approvals_needed")
	expect(t, admin.Administer(l.Admin(setApprovals(1), "bea", "cal")), "approvals_needed")

	approved := l.Admin(retain(1000, 4), "bea")
	expect(t, l.As("publisher").Administer(l.Admin(retain(1000, 4), "bea", "cal")), "not_permitted")
	expect(t, admin.Administer(approved), "accepted")
	expect(t, admin.Administer(approved), "stale_revision")
	if retention := l.Machine.Retention(); retention.Bytes != 1000 {
		t.Fatal(retention)
	}
}
