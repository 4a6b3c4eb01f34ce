package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tocsin/tocsin/internal/refresh/renew"
)

// This file has a release's `tocsin renew` and its plain hosts, stopped while the last member has yet to join.

// The hosts are folders, which testdata/ssh reaches.
const releaseService = `version: 1
name: queue
members: 3
dir: journal
strategy: delete-first
start: exec sleep 600
healthy: [echo, healthy]
join: [sh, -c, '{ test $TOCSIN_SLOT != 3 || test -e open; } && echo $TOCSIN_INSTANCE >> joined']
leave: ["false"]
schedule: {interval: "off"}
timeouts: {poll: 250ms}
cloud:
  hosts: {addresses: [a.invalid, b.invalid, c.invalid], known_hosts: known_hosts}
`

// onFakeHosts runs commands in a folder, and deletes the servers there afterwards, since they outlive `tocsin renew`.
func onFakeHosts(r *restoreRig, dir string, commands func()) {
	programs, err := filepath.Abs("testdata")
	storageCheck(r.t, err)
	r.WorkDir, r.Env = dir, []string{"PATH=" + programs + ":" + os.Getenv("PATH")}
	defer func() {
		r.MustRun("renew", "service.yaml", "--teardown", "--yes")
		r.WorkDir, r.Env = r.safe, nil
	}()
	commands()
}

// renewUntil returns the first status of a new `tocsin renew` that meets a condition.
func renewUntil(r *restoreRig, what string, holds func(renew.Status) bool) (status renew.Status) {
	renewer := r.Spawn("renew", "service.yaml")
	defer renewer.End(os.Interrupt)
	r.awaitOf(renewer, what, func() bool {
		status, _ = renew.ReadStatus(filepath.Join(r.WorkDir, "journal"))
		return holds(status)
	})
	return status
}

func writeRenewal(r *restoreRig) {
	work := &restoreRig{Cluster: r.Cluster, t: r.t, safe: r.t.TempDir()}
	work.write("service.yaml", releaseService)
	work.write("known_hosts", "")
	onFakeHosts(r, work.safe, func() {
		renewUntil(r, "the last member has failed to join", func(status renew.Status) bool { return strings.HasPrefix(status.LastError, "join of") })
		releaseCopy(r.t, work.safe, r.path("renewal"))
	})
}

func checkRenewal(r *restoreRig) {
	then, err := renew.ReadStatus(r.path("renewal/journal"))
	if err != nil || len(then.Servers) != 3 || then.Servers[2].Role != "candidate" {
		r.t.Fatalf("the status is %+v (%v)", then, err)
	}
	expectSameServers := func(source string) {
		r.remove("renewal/journal/status.json")
		now := renewUntil(r, "the service is healthy", func(status renew.Status) bool { return status.Healthy })
		if !slices.EqualFunc(now.Servers, then.Servers, func(a, b renew.ServerStatus) bool {
			return a.Instance == b.Instance && a.Slot == b.Slot && a.Address == b.Address
		}) {
			r.t.Fatalf("by %s the servers are %+v, and they were %+v", source, now.Servers, then.Servers)
		}
	}
	onFakeHosts(r, r.path("renewal"), func() {
		r.remove("renewal/joined")
		r.write("renewal/open", "")
		expectSameServers("the journal")
		r.remove("renewal/journal/journal.json")
		expectSameServers("the hosts' own records")
		if joined := r.read("renewal/joined"); joined != fmt.Sprintln(then.Servers[2].Instance) {
			r.t.Fatalf("only the last member was to join, and these did: %q", joined)
		}
	})
}
