package consensus

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus/internal/store"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	maintenanceInterval = 300 * time.Millisecond
	// diskReserve is kept free, so that a broker which has stopped taking records can still change epochs and erase.
	diskReserve = 128 << 20

	scrubBytesPerSecond = 2 << 20
	// Between two passes the scrubber rests for scrubRestFactor times as long as the last one took, within these bounds.
	scrubRestFactor   = 20
	shortestScrubRest = 5 * time.Second
	longestScrubRest  = 24 * time.Hour
)

// maintain does the work that no request waits for.
func (r *Replica) maintain() {
	r.background.Go(r.watchDisk)
	r.background.Go(r.scrub)
	var noted store.Progress
	var notedCertified uint64
	for wait.Sleep(r.ctx, untilMultiple(maintenanceInterval)) {
		r.control.Lock()
		progress, tip := r.progress(), r.tip()
		r.control.Unlock()
		certified := tip.Certificate.GetSize()
		if progress != noted || certified != notedCertified {
			noted, notedCertified = progress, certified
			r.note(progress, tip)
		}
		// A failure here is the store's fault, which it reports itself.
		if retained, _ := r.ledger.Retain(certified, r.generation()); retained {
			r.republishView()
		}
	}
}

func (r *Replica) republishView() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.publishView()
}

func (r *Replica) tip() *peerapi.TipReply {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.certificate.tip()
}

// noteProgress needs control.
func (r *Replica) noteProgress() { r.note(r.progress(), r.tip()) }

// note stores what no promise depends on. The certificate is synced all the same:
// if this broker is the only one to survive, a backup of its folder ends there.
func (r *Replica) note(progress store.Progress, tip *peerapi.TipReply) {
	if value, err := proto.Marshal(tip); err == nil && r.store.Promise(metaCertificate, value) == nil {
		_ = r.store.Mark(progress)
	}
}

// watchDisk writes nothing, so it goes on while writes wait for room.
func (r *Replica) watchDisk() {
	for wait.Sleep(r.ctx, untilMultiple(maintenanceInterval)) {
		if r.checkDisk() {
			r.republishView()
		}
	}
}

// checkDisk reports whether the disk has just become full, or stopped being so.
func (r *Replica) checkDisk() bool {
	usage, err := r.disk.GetDiskUsage(r.config.Dir)
	full := r.disk.Waiting() || err == nil && usage.AvailBytes < min(diskReserve, usage.TotalBytes/4)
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

// scrub finds damage that no reader would come upon, before more than f brokers have it.
func (r *Replica) scrub() {
	pause := func(bytes int) bool { return wait.Sleep(r.ctx, time.Duration(bytes)*time.Second/scrubBytesPerSecond) }
	for rest := shortestScrubRest; wait.Sleep(r.ctx, rest); {
		began := time.Now()
		// The store reports its own failures.
		if r.store.Scrub(pause) != nil {
			return
		}
		rest = min(max(scrubRestFactor*time.Since(began), shortestScrubRest), longestScrubRest)
	}
}
