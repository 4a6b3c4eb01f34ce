package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/backup"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/fault"
	"github.com/tocsin/tocsin/sim/testbed"
)

// A backupRig runs `tocsin backup` against brokers that can be made to lie.
type backupRig struct {
	*testbed.Cluster
	dir string
	// lie, if set, changes the copies of the first broker that is asked, or with everyone set those of all.
	lie      atomic.Pointer[func(*api.ExportReply)]
	liar     atomic.Int64
	everyone atomic.Bool
}

func (r *backupRig) intercept(intruder fault.Intruder, message *fault.Message) {
	reply, ok := message.Body.(*api.ExportReply)
	if lie, slot := r.lie.Load(), int64(intruder.Slot()); ok && lie != nil {
		if r.liar.CompareAndSwap(0, slot); r.liar.Load() == slot || r.everyone.Load() {
			(*lie)(reply)
		}
	}
}

func (r *backupRig) lying(t *testing.T, lie func(*api.ExportReply)) {
	r.liar.Store(0)
	r.lie.Store(&lie)
	t.Cleanup(func() { r.lie.Store(nil); r.everyone.Store(false) })
}

func (r *backupRig) run(t *testing.T, args ...string) (summary backup.Summary, stderr string, code int) {
	t.Helper()
	command := exec.CommandContext(t.Context(), devtest.Binary(t), append([]string{"backup", "--json"}, args...)...)
	command.Dir, command.Env = r.dir, append(os.Environ(), "TOCSIN_CLUSTER="+r.FilePath, "TOCSIN_KEY="+r.AdminKeyPath)
	var complaints bytes.Buffer
	command.Stderr = &complaints
	output, err := command.Output()
	if err == nil {
		err = json.Unmarshal(output, &summary)
	}
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return summary, complaints.String(), command.ProcessState.ExitCode()
}

// refused checks that a backup fails for the given cause and leaves nothing behind.
func (r *backupRig) refused(t *testing.T, cause string, args ...string) {
	t.Helper()
	_, stderr, code := r.run(t, append(args, "refused.backup")...)
	if left, _ := filepath.Glob(filepath.Join(r.dir, "refused*")); code != 1 || !strings.Contains(stderr, cause) || len(left) > 0 {
		t.Fatalf("backup exited %d, left %v and did not say %q:\n%s", code, left, cause, stderr)
	}
}

func TestBackupBelievesNoBroker(t *testing.T) {
	t.Parallel()
	auditor := signing.GenerateKey()
	public := auditor.Public()
	rig := &backupRig{dir: t.TempDir(), Cluster: testbed.Start(t, testbed.Options{
		Principals: []*api.Principal{{Name: "auditor", Roles: []string{"ledger_auditor"}, Keys: [][]byte{public[:]}}},
	})}
	for slot := 1; slot <= 4; slot++ {
		rig.Compromise(slot, fault.Func(rig.intercept))
	}
	storageCheck(t, auditor.Save(filepath.Join(rig.dir, "auditor.key")))
	storageCheck(t, signing.GenerateKey().Save(filepath.Join(rig.dir, "stranger.key")))
	publisher := rig.Client(rig.PublisherKey)
	storagePublish(t, publisher, "early", 3, 10)
	if _, stderr, code := rig.run(t, "old.backup"); code != 0 {
		t.Fatal(stderr)
	}
	old, err := os.ReadFile(filepath.Join(rig.dir, "old.backup"))
	storageCheck(t, err)
	storagePublish(t, publisher, "late", 3, 30<<10)

	replayOld := func(reply *api.ExportReply) {
		if bytes.HasPrefix(reply.Data, old[:16]) {
			reply.Data = old
		} else {
			reply.Data = nil
		}
	}
	for name, lie := range map[string]struct {
		change func(*api.ExportReply)
		cause  string
	}{
		"altered": {func(r *api.ExportReply) { r.Data = bytes.ReplaceAll(r.Data, []byte("late-1"), []byte("fake-1")) }, "not the certified ones"},
		"cut":     {func(r *api.ExportReply) { r.Data = r.Data[:min(len(r.Data), 20<<10)] }, "cut short"},
		"stale":   {replayOld, "stale"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.lying(t, lie.change)
			_, stderr, code := rig.run(t, name+".backup")
			blame := fmt.Sprintf("passed over the copy of slot %d", rig.liar.Load())
			if code != 0 || !strings.Contains(stderr, blame) || !strings.Contains(stderr, lie.cause) {
				t.Fatalf("backup exited %d, or did not say %q and %q:\n%s", code, blame, lie.cause, stderr)
			}
			written, err := os.ReadFile(filepath.Join(rig.dir, name+".backup"))
			if err != nil || !bytes.Contains(written, []byte("late-2")) || bytes.Contains(written, []byte("fake-1")) {
				t.Fatalf("the backup is not the ledger (%v)", err)
			}
			rig.everyone.Store(true)
			rig.refused(t, lie.cause)
		})
	}

	t.Run("one at a time", func(t *testing.T) {
		admin, release, first := rig.Client(rig.AdminKey), make(chan struct{}), make(chan error, 1)
		rig.lying(t, func(*api.ExportReply) { <-release })
		go func() { first <- admin.Export(t.Context(), 2, io.Discard) }()
		storageAwait(t, "the first backup is under way", func() bool { return rig.liar.Load() == 2 })
		second := admin.Export(t.Context(), 2, io.Discard)
		close(release)
		if err := <-first; err != nil || second == nil || !strings.Contains(second.Error(), "another backup") {
			t.Fatalf("two backups at once gave %v and %v", err, second)
		}
	})

	t.Run("keys", func(t *testing.T) {
		rig.refused(t, "not_permitted", "--key", rig.PublisherKeyPath)
		rig.refused(t, "not_permitted", "--key", "stranger.key")
		if _, stderr, code := rig.run(t, "--key", "auditor.key", "audit.backup"); code != 0 {
			t.Fatal(stderr)
		}
		admin := rig.Client(rig.AdminKey)
		proposal, err := admin.Propose(t.Context(), &api.Command{Action: &api.Command_RemovePrincipal{RemovePrincipal: "auditor"}})
		storageCheck(t, err)
		_, err = admin.Enact(t.Context(), proposal)
		storageCheck(t, err)
		// Each broker decides alone, so each must have heard.
		revoked := rig.Client(auditor)
		for slot := 1; slot <= 4; slot++ {
			storageAwait(t, "the broker refuses the revoked key", func() bool {
				return errors.Is(revoked.Export(t.Context(), slot, new(bytes.Buffer)), client.ErrRefused)
			})
		}
		rig.refused(t, "not_permitted", "--key", "auditor.key")
	})

	t.Run("files", func(t *testing.T) {
		if _, stderr, code := rig.run(t, "old.backup"); code != 1 || !strings.Contains(stderr, "exists") {
			t.Fatalf("writing over a backup exited %d: %s", code, stderr)
		}
		if summary, stderr, code := rig.run(t, "--check", "old.backup"); code != 0 || summary.Bytes != int64(len(old)) {
			t.Fatalf("checking gave %+v: %s", summary, stderr)
		}
		storageCheck(t, os.WriteFile(filepath.Join(rig.dir, "short.backup"), old[:len(old)-1], 0o600))
		if _, stderr, code := rig.run(t, "--check", "short.backup"); code != 1 || !strings.Contains(stderr, "short.backup: at byte") {
			t.Fatalf("checking a short file exited %d: %s", code, stderr)
		}
	})

	t.Run("trickle", func(t *testing.T) {
		// Each of a dozen messages comes in good time, and holds next to nothing.
		rig.lying(t, func(reply *api.ExportReply) {
			time.Sleep(300 * time.Millisecond)
			reply.Data = reply.Data[:1]
		})
		hasty, err := client.New(rig.File, client.Options{Key: rig.AdminKey, Timeout: time.Second})
		storageCheck(t, err)
		defer hasty.Close()
		if err := hasty.Export(t.Context(), 1, io.Discard); !errors.Is(err, client.ErrUnavailable) {
			t.Fatalf("a trickle gave %v", err)
		}
	})
}
