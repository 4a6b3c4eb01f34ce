package consensus

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/consensus/internal/store"
)

const (
	maintenanceInterval = 250 * time.Millisecond
	// diskReserve is kept free. Pebble cannot go on after a failed write, so the replica stops short of one.
	diskReserve = 128 << 20
)

// maintain does the work that no request waits for.
func (r *Replica) maintain() {
	var noted store.Progress
	var notedCertified uint64
	for sleep(r.ctx, maintenanceInterval) {
		changed := r.checkDisk()
		certified := r.View().Certified
		r.control.Lock()
		if progress := r.progress(); (progress != noted || certified != notedCertified) && r.fault() == nil {
			noted, notedCertified = progress, certified
			r.noteProgress()
		}
		r.control.Unlock()
		// A failure here is the store's fault, which it reports itself.
		if retained, _ := r.ledger.Retain(certified); retained || changed {
			r.mu.Lock()
			r.publishView()
			r.mu.Unlock()
		}
	}
}

// noteProgress needs control. Nothing depends on these writes: peers have the certificate too.
func (r *Replica) noteProgress() {
	r.mu.Lock()
	tip := r.certificate.tip()
	r.mu.Unlock()
	if value, err := proto.Marshal(tip); err == nil && r.store.Note(metaCertificate, value) == nil {
		_ = r.store.Mark(r.progress())
	}
}

// checkDisk reports whether the disk has just become full, or stopped being so.
func (r *Replica) checkDisk() bool {
	usage, err := r.config.Seams.FS.GetDiskUsage(r.config.Dir)
	full := err == nil && usage.AvailBytes < min(diskReserve, usage.TotalBytes/4)
	if r.diskFull.Swap(full) == full {
		return false
	}
	if full {
		r.config.Logger.Error("the disk is full: this broker waits for room", "dir", r.config.Dir, "free_bytes", usage.AvailBytes)
	} else {
		r.config.Logger.Info("the disk has room again", "dir", r.config.Dir)
	}
	return true
}
