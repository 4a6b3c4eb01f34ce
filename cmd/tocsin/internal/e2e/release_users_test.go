package e2e

import "strings"

// This file has what a release's readers and admins keep: sealing keys, a group, a durable subscription and a proposal.

func readAsPager(r *restoreRig) string {
	return r.MustRun("subscribe", "--channel", "private", "--name", "pager", "--expire", "864000h", "--to", "now", "--json",
		"--seal-key", "reader.seal", "--seal-group", "readers.group", "--attr", "skill=welding")
}

func writeUsersFiles(r *restoreRig) {
	recipient := strings.TrimSpace(r.MustRun("seal", "keygen", "reader.seal"))
	r.MustRun("seal", "group", "create", "readers.group", "--blind", "skill", "reader="+recipient)
	sealed := []string{"--seal-key", "reader.seal", "--seal-group", "readers.group", "--attr", "skill=welding"}
	readAsPager(r)
	r.publish("private", "acknowledged", sealed...)
	readAsPager(r)
	r.publish("private", "unread", sealed...)
	r.MustRun("seal", "group", "rotate", "readers.group", "--seal-key", "reader.seal")

	key := strings.TrimSpace(r.MustRun("keygen", "proposed.key"))
	r.MustRun("principal", "add", "proposed", "--role", "publisher", "--public-key", key, "--propose", "proposal.json", "--key", r.AdminKey)
}

func checkUsersFiles(r *restoreRig) {
	if read := r.deliveries(readAsPager(r)); len(read) != 1 || !read[0].Opened || read[0].Value.String() != "unread" {
		r.t.Fatalf("the durable subscription goes on with %+v", read)
	}
	// A restored cluster takes no proposal of the old one, so it is only passed on.
	key := strings.TrimSpace(r.MustRun("keygen", "--public", "proposed.key"))
	shown := r.MustRun("proposal", "approve", "proposal.json", "--key", r.PublisherKey)
	if !strings.Contains(shown, "set principal proposed to roles: publisher") || !strings.Contains(shown, key) || strings.Count(shown, "approved by") != 2 {
		r.t.Fatalf("with a second approval, the proposal is %s", shown)
	}
}
