package consensus

import (
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

const (
	// renewalTimeouts is how many election timeouts pass before a standing complaint is signed afresh.
	renewalTimeouts = 10
	maxDetailBytes  = 256
)

// A grievance is what a complaint is about. An epoch keeps one complaint for each, which bounds them.
type grievance struct {
	kind    peerapi.Complaint_Kind
	accused int
	stuck   bool
}

type filed struct {
	complaint *api.Attestation
	at        time.Time
}

func (e *epoch) complain(about grievance, detail string) {
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	e.file(about, detail)
}

// file needs mu.
func (e *epoch) file(about grievance, detail string) {
	if e.key == nil || about.accused == e.slot || time.Since(e.complaints[about].at) < renewalTimeouts*e.timeout {
		return
	}
	detail = strings.ToValidUTF8(detail[:min(len(detail), maxDetailBytes)], "")
	body, err := proto.Marshal(&peerapi.Complaint{
		Kind: about.kind, Accused: uint32(about.accused), Stuck: about.stuck, Detail: detail, Time: e.r.config.Seams.Now().UnixNano(),
	})
	if err != nil {
		return
	}
	e.complaints[about] = filed{e.roster.Attest(e.key, e.slot, signing.ComplaintStatement, body), time.Now()}
	kind := strings.ToLower(strings.TrimPrefix(about.kind.String(), "KIND_"))
	e.r.metrics.complaints.WithLabelValues(kind).Inc()
	e.r.config.Logger.Warn("complaint", "epoch", e.roster.Epoch, "kind", kind, "accused", about.accused, "stuck", about.stuck, "detail", detail)
}

// forked needs mu. It blames whoever sent the first entry that is not certified here.
func (e *epoch) forked(detail string) {
	about := grievance{kind: peerapi.Complaint_KIND_FORK, stuck: true}
	if len(e.unsettled) > 0 {
		if term, _, _, err := e.sequencer.Log.Describe(e.unsettled[0].RaftIndex); err == nil {
			about.accused = e.sequencer.AuthorOf(term)
		}
	}
	// A leader can be forked too: by a follower that poses as leader to the others.
	if about.accused == e.slot {
		about.accused = 0
	}
	e.file(about, detail)
}
