package refresh

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/schedule"
)

const (
	delegationWarning  = 30 * 24 * time.Hour
	certificateWarning = 14 * 24 * time.Hour
	// maxVersion bounds, in characters, what a broker calls its version.
	maxVersion = 64
)

// reporter makes the heartbeat.
type reporter struct {
	signed *api.SignedReport
	// gist is the last report without its ever-changing fields, and made is when that was signed.
	gist     *api.Report
	made     time.Duration
	evidence []*api.Evidence
	events   []*api.ReportEvent
	ready    bool
}

// report signs a heartbeat when one is due, and sooner when there is news.
func (r *Refresher) report() {
	p := &r.reporter
	r.checkReady()
	due := p.signed == nil || r.reached(r.nextHeartbeat())
	// News can wait until clients are served again.
	if !due && r.roster != nil && (r.state.Change != nil || !r.state.Certified) {
		return
	}
	gist := r.gist()
	news := !proto.Equal(gist, p.gist)
	if !due && (!news || !r.reached(p.made+2*r.timeouts.hurry())) {
		return
	}
	report := proto.CloneOf(gist)
	report.Time, report.LastCanary = r.now().UnixNano(), nanoseconds(r.canary.delivered)
	for i, b := range r.members {
		report.Slots[i].Lag = r.watch.certified - min(b.reply.GetCertified(), r.watch.certified)
	}
	signed, err := r.config.Credentials.SignReport(report)
	if err != nil {
		r.fail(fmt.Errorf("signing the report: %w", err))
		return
	}
	for _, warning := range gist.Warnings {
		if !slices.Contains(p.gist.GetWarnings(), warning) {
			r.config.Logger.Warn(warning)
		}
	}
	p.signed, p.gist, p.made = signed, gist, r.awake
	// The metrics are not for strangers.
	report.NextRefresh = r.nextRefresh()
	r.latestReport.Store(report)
	if news {
		for _, b := range r.members {
			b.hasNews()
		}
	}
}

func (r *Refresher) nextHeartbeat() time.Duration {
	return (r.reporter.made + r.timeouts.heartbeat()).Truncate(r.timeouts.Poll)
}

func nanoseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func (r *Refresher) gist() *api.Report {
	state := r.state
	report := &api.Report{
		Interval: int64(r.timeouts.heartbeat()), Leader: uint32(r.watch.leader), Activity: r.activity(),
		NextRefresh: r.nextRefresh(), Paused: state.Paused, Overdue: r.overdue(), FailedEpochs: uint32(state.FailedEpochs), Warnings: r.warnings(),
		LastCloudError: r.inventory.lastError, LastCloudErrorTime: nanoseconds(r.inventory.lastErrorTime),
		Evidence: slices.Clone(r.reporter.evidence), Events: slices.Clone(r.reporter.events), ImagesGivenUp: slices.Clone(state.GivenUp),
		Replacements: state.Replacements, WishesRead: state.WishesRead,
		Refresher: state.Holder, Standbys: r.standbys(), ResizingTo: uint32(len(state.Resize)), ResizeRefusal: state.ResizeRefusal,
	}
	if r.roster != nil {
		report.Epoch, report.SingleLeader = r.roster.Epoch, r.roster.SingleLeader
	}
	for _, b := range r.members {
		report.Slots = append(report.Slots, r.slotReport(b))
	}
	for _, b := range r.brokers {
		if b.Role == journal.Kept && b.Quarantined {
			report.Kept = append(report.Kept, b.Name)
		} else if b.Role != journal.Member && !b.Joined.IsZero() {
			report.Retiring++
		}
	}
	if r.config.HideSchedule && r.roster != nil {
		hideSchedule(report)
	}
	return report
}

func (r *Refresher) nextRefresh() int64 {
	switch {
	case r.state.Paused:
		return 0
	case len(r.spares()) == 0 && !r.plan.next.IsZero():
		return nanoseconds(r.plan.next)
	}
	return nanoseconds(r.state.Turn)
}

// hideSchedule removes whatever tells of a replacement before its handover.
func hideSchedule(report *api.Report) {
	report.ScheduleHidden, report.NextRefresh, report.Activity = true, 0, ""
	report.Events = slices.DeleteFunc(report.Events, func(event *api.ReportEvent) bool { return event.Kind == string(Planned) })
	for _, slot := range report.Slots {
		slot.Replacement = ""
	}
}

func (r *Refresher) slotReport(b *broker) *api.SlotReport {
	server := r.inventory.servers[b.Name]
	slot := &api.SlotReport{
		Slot: uint32(b.Slot), Instance: b.Name, Created: nanoseconds(b.Born), Suspicion: b.Grounds, Queued: b.Requested,
		Image: cmp.Or(b.Image, server.Image), Zone: cmp.Or(server.Zone, b.Zone), Host: server.Host, Pid: uint32(server.PID), Dir: server.Dir,
		CertificateExpires: b.reply.GetCertificateExpires(), Version: printable(fmt.Sprintf("%.*s", maxVersion, b.reply.GetVersion())),
	}
	starting := b.verdict.Passing && b.Served && r.awake-r.epoch.began < r.timeouts.Stall && r.reporter.ready
	if slot.Healthy = b.reply != nil && b.verdict.Health == schedule.Healthy || starting; !slot.Healthy {
		slot.Problem = cmp.Or(b.verdict.Problem, "it has not been asked yet")
	}
	if spare := r.spareOf(b); spare != nil {
		slot.Replacement = spare.Name
	}
	return slot
}

// firstSpare returns the replacement that has been under way longest, or nil.
func (r *Refresher) firstSpare() *broker {
	if spares := r.spares(); len(spares) > 0 {
		return spares[0]
	}
	return nil
}

func (r *Refresher) activity() string {
	candidate := r.firstSpare()
	switch {
	case r.state.Delegation != r.config.Credentials.Delegation.Serial:
		return "taking over: " + cmp.Or(r.takeover.waiting, "fencing the brokers")
	case r.roster == nil:
		return "founding the cluster"
	case r.state.Change != nil:
		return fmt.Sprintf("ending epoch %d: %s", r.roster.Epoch, r.state.Change.Reason)
	case !r.state.Certified:
		return fmt.Sprintf("starting epoch %d", r.roster.Epoch)
	case candidate == nil && r.state.Resize != nil:
		return fmt.Sprintf("preparing to go from %d to %d slots", len(r.members), len(r.state.Resize))
	case candidate == nil:
	case !candidate.Enrolled():
		return fmt.Sprintf("booting a replacement for slot %d (%s)", candidate.Slot, candidate.Reason)
	default:
		return fmt.Sprintf("copying the ledger to the replacement for slot %d (%s)", candidate.Slot, candidate.Reason)
	}
	if discarded := r.withRole(journal.Discarded); len(discarded) > 0 {
		return "deleting " + discarded[0].Name
	}
	return ""
}

func (r *Refresher) overdue() string {
	state, candidate := r.state, r.firstSpare()
	switch {
	case state.BootFailures > 0 && (len(r.withRole(journal.Candidate)) > 0 || r.awake < r.plan.retry || len(r.withRole(journal.Discarded)) > 0):
		return fmt.Sprintf("new brokers keep failing (%d in a row), the last because: %s", state.BootFailures, state.LastFailure.Cause)
	case candidate == nil && r.plan.blocked != "":
		return r.plan.blocked
	case candidate != nil && r.roster != nil && !r.watch.inTouch:
		return "fewer than a quorum of brokers answer the refresher"
	case candidate != nil && r.roster != nil && r.watch.since(candidate.preparation.held) > r.timeouts.Stall && r.prepared(candidate):
		return fmt.Sprintf("the cluster cannot spare the broker in slot %d", candidate.Slot)
	}
	if limit := r.config.Schedule.AgeLimit(len(r.members)); limit != 0 && !state.Paused {
		for _, b := range r.members {
			if r.now().Sub(b.Born) > limit {
				return fmt.Sprintf("the broker in slot %d is past the maximum age of %v", b.Slot, limit)
			}
		}
	}
	return ""
}

func (r *Refresher) warnings() (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	now, expires := r.now(), r.config.Credentials.Delegation.Expires
	if expires.Sub(now) < delegationWarning {
		warn("the refresher's delegation ends at %s, and the cluster stops serving then: renew it with `tocsin delegate`", expires.UTC().Format(time.RFC3339))
	}
	for _, b := range r.members {
		// A certificate that ends with the delegation needs no warning of its own.
		if end := time.Unix(0, b.reply.GetCertificateExpires()); b.reply.GetCertificateExpires() != 0 && end.Sub(now) < certificateWarning && expires.Sub(end) > time.Minute {
			warn("the certificate of slot %d ends at %s, and could not be renewed", b.Slot, end.UTC().Format(time.RFC3339))
		}
	}
	for _, image := range r.state.GivenUp {
		warn("image %q is given up, as its brokers never became healthy: `tocsin refresh resume` tries it again", image)
	}
	if r.epoch.refusal != "" {
		warn("a broker refuses to end epoch %d: %s", r.roster.Epoch, r.epoch.refusal)
	}
	if r.canary.problem != "" {
		warn("the cluster turns the canary down: %s", r.canary.problem)
	}
	if r.canary.waiting && r.watch.reachable && r.watch.since(max(r.canary.sent, r.watch.reachableSince)) > r.deadAfter() {
		warn("the canary is not being certified: the brokers answer, but do not order requests")
	}
	if r.state.Certified && !r.watch.reachable && r.watch.since(r.epoch.began) > r.timeouts.Dead {
		warn("the refresher cannot reach a quorum at the public addresses, so it sends no canary and reads no commands")
	}
	return warnings
}

// checkReady waits until `tocsin status` would show what is true.
func (r *Refresher) checkReady() {
	p := &r.reporter
	if p.ready || !r.state.Certified || !r.watch.reachable || !r.watch.inTouch || r.state.Change != nil {
		return
	}
	sound := r.watch.leader != 0 && r.inventory.asOf >= r.inventory.changed && proto.Equal(p.gist, r.gist()) &&
		!slices.ContainsFunc(r.members, func(b *broker) bool { return b.verdict.Health != schedule.Healthy || b.reported != p.signed })
	if p.ready = sound || r.awake-r.watch.reachableSince > r.timeouts.Dead/2; p.ready {
		close(r.ready)
	}
}
