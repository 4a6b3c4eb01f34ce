package e2e

import (
	"bytes"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
)

// releases holds a numbered folder of files from each release, which every later version must open and go on from.
// No check may depend on the date: the old credentials will expire, so only what outlasts them is run.
const releases = "../../testdata/releases"

const maxReleaseBytes = 1_000_000

var releaseToWrite = flag.Int("write-release", 0, "write this version's files into a new folder of "+releases+", with this `number`")

// releaseChecks each get a copy of the folder of every release from since on. A file that is missing there is a failure.
var releaseChecks = []struct {
	name  string
	since int
	steps []func(*restoreRig)
}{
	{"ledger", 1, []func(*restoreRig){checkSignedFiles, checkBrokerFolder, restoreFromBackup}},
	{"archive", 2, []func(*restoreRig){checkChangesOfLeaderAndRoster, checkNotesOfDev, restoreFromArchive, checkUsersFiles, checkGateway, checkReactor}},
	{"renewal", 2, []func(*restoreRig){checkRenewal}},
}

func TestEveryReleasesFilesStillOpen(t *testing.T) {
	t.Parallel()
	found, _ := filepath.Glob(filepath.Join(releases, "[^.]*"))
	if len(found) == 0 {
		t.Fatalf("%s holds no release", releases)
	}
	for _, folder := range found {
		number, err := strconv.Atoi(filepath.Base(folder))
		storageCheck(t, err)
		t.Run(filepath.Base(folder), func(t *testing.T) { checkRelease(t, folder, number) })
	}
}

func checkRelease(t *testing.T, folder string, number int) {
	if number > 1 && runtime.GOOS != "linux" {
		t.Skip("this release's archive and hosts need Linux")
	}
	for _, check := range releaseChecks {
		if number < check.since {
			continue
		}
		t.Run(check.name, func(t *testing.T) {
			t.Parallel()
			r := newReleaseRig(t)
			releaseCopy(t, folder, r.safe)
			r.AdminKey, r.PublisherKey = r.path("admin.key"), r.path("publisher.key")
			for _, step := range check.steps {
				step(r)
			}
		})
	}
}

func TestWriteRelease(t *testing.T) {
	if *releaseToWrite == 0 {
		t.Skip("it runs only under -write-release")
	}
	target := filepath.Join(releases, strconv.Itoa(*releaseToWrite))
	if _, err := os.Stat(target); err == nil {
		t.Fatalf("%s exists, and a release's files never change", target)
	}
	r := newReleaseRig(t)
	writeRenewal(r)
	r.Restart()
	writeOldHistory(r)
	writeGateway(r)
	writeReactor(r)
	writeUsersFiles(r)
	writeLedger(r)

	size := 0
	for path, content := range restoreFiles(t, r.safe) {
		if size += len(content); strings.Contains(content, filepath.Dir(r.safe)) {
			t.Fatalf("%s names a folder of this machine", path)
		}
	}
	if size > maxReleaseBytes {
		t.Fatalf("the files take %d bytes, and the limit is %d", size, maxReleaseBytes)
	}
	if t.Run("check", func(t *testing.T) { checkRelease(t, r.safe, *releaseToWrite) }) {
		releaseCopy(t, r.safe, target)
	}
}

// newReleaseRig runs its commands in the release's folder, so that what they store need name no other.
func newReleaseRig(t *testing.T) *restoreRig {
	r := &restoreRig{Cluster: devtest.Prepare(t, devtest.Options{}), t: t, safe: t.TempDir()}
	r.WorkDir = r.safe
	return r
}

// releaseCopy copies a file or folder, and makes the copy private, which git does not remember.
func releaseCopy(t *testing.T, from, to string) {
	storageCheck(t, filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		copied := to + strings.TrimPrefix(path, from)
		content, err := os.ReadFile(path)
		return errors.Join(err, os.MkdirAll(filepath.Dir(copied), 0o700), os.WriteFile(copied, content, 0o600|info.Mode()&0o100))
	}))
}

func (r *restoreRig) write(name, text string) {
	r.t.Helper()
	storageCheck(r.t, errors.Join(os.MkdirAll(filepath.Dir(r.path(name)), 0o700), os.WriteFile(r.path(name), []byte(text), 0o600)))
}

// read returns the whole lines of a file that another process may be writing, or has yet to make.
func (r *restoreRig) read(name string) string {
	text, _ := os.ReadFile(r.path(name))
	return string(text[:bytes.LastIndexByte(text, '\n')+1])
}

func (r *restoreRig) remove(names ...string) {
	r.t.Helper()
	for _, name := range names {
		storageCheck(r.t, os.Remove(r.path(name)))
	}
}

// awaitOf waits for what a process is to do, and fails as soon as that process has ended.
func (r *restoreRig) awaitOf(process *devtest.Process, what string, holds func() bool) {
	r.t.Helper()
	r.Eventually(what, func() bool {
		if process.Ended() {
			r.t.Fatalf("it ended before %s:\n%s", what, process.Output())
		}
		return holds()
	})
}

func (r *restoreRig) stop(process *devtest.Process) {
	r.t.Helper()
	if code := process.End(os.Interrupt); code != 0 {
		r.t.Fatalf("it exits %d:\n%s", code, process.Output())
	}
}

// publish sends a value to a channel, and takes further flags.
func (r *restoreRig) publish(channel, value string, flags ...string) {
	r.t.Helper()
	r.MustRun(append([]string{"publish", "--channel", channel, "--service", "maps", "--type", "ServiceChange", "--value", value}, flags...)...)
}
