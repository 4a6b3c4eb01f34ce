// Package explore drives the brokers' rules of agreement through schedules made from a seed, and checks what they promise.
//
// The rules are the shipped ones. All around them is a model: time, disks, the network, ledgers, signatures and clients.
// A schedule runs on one goroutine and reads nothing but its seed. It begins with a storm, in which anything may be lost,
// and ends with a calm, in which the brokers must get on although the liars do not stop, or else with a wedge.
// Refreshers may try to hand the epoch over at any time.
// docs/explore.md says what is checked and what is left out.
package explore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// seedStride separates the seeds of a run's schedules, so that runs from nearby seeds share none.
	seedStride = 0x9e3779b97f4a7c15
	// batchSize is how many schedules run between two looks at their results.
	batchSize = 100
	// failuresKept is how many violations of a run are described. All are counted.
	failuresKept = 3
)

// A Failure is a schedule that broke a promise.
type Failure struct {
	// Seed replays it as the first schedule of a run.
	Seed uint64
	// Property names the promise, and Detail says how it was broken.
	Property, Detail string
	// Setting describes the cluster and its liars. Trace holds the last steps.
	Setting string
	Trace   []string
}

// A Summary is the result of the schedules that have run so far.
type Summary struct {
	Schedules, Violations int
	// Digest covers every step of every schedule. It depends on the seed, the count and the program alone.
	Digest string
	// Reached says, for each state that is worth reaching, how many schedules did.
	Reached map[string]int
	// Failures describes the first few violations.
	Failures []Failure
}

// Run explores count schedules on all processors. The first has the given seed.
// If progress is not nil it is called now and then. A run that is cancelled returns what it has, and the context's error.
func Run(ctx context.Context, seed uint64, count int, progress func(Summary)) (Summary, error) {
	summary, digest := Summary{Reached: map[string]int{}}, sha256.New()
	for summary.Schedules < count {
		if err := ctx.Err(); err != nil {
			return summary, err
		}
		for _, result := range runBatch(seed+uint64(summary.Schedules)*seedStride, min(batchSize, count-summary.Schedules)) {
			summary.add(result)
			digest.Write(binary.BigEndian.AppendUint64(nil, result.digest))
		}
		summary.Digest = hex.EncodeToString(digest.Sum(nil))
		if progress != nil {
			progress(summary)
		}
	}
	return summary, nil
}

func (s *Summary) add(result outcome) {
	s.Schedules++
	for state, name := range stateNames {
		s.Reached[name] += int(result.reached >> state & 1)
	}
	if result.failure == nil {
		return
	}
	if s.Violations++; len(s.Failures) < failuresKept {
		// Tracing is slow, so a schedule is traced only once it is known to fail.
		s.Failures = append(s.Failures, *play(result.failure.Seed, true).failure)
	}
}

func runBatch(seed uint64, count int) []outcome {
	results := make([]outcome, count)
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := taken.Add(1) - 1; i < int64(count); i = taken.Add(1) - 1 {
				results[i] = play(seed+uint64(i)*seedStride, false)
			}
		})
	}
	workers.Wait()
	return results
}

// A state is something that a schedule may get to. A check says little if no schedule comes near breaking it.
type state int

const (
	sevenBrokers state = iota
	withoutViews
	viewChanged
	threeViewChanges
	liarLed
	ledgersForked
	lockAbandoned
	startAbandoned
	startsSplit
	rolledBack
	withdrew
	baseFetched
	laterViewFetched
	crashedMidChange
	crashedUnsynced
	windowFilled
	voteWithheld
	privateCertificate
	freshnessWaited
	liarProven
	forgerCaught
	loneObjection
	wedged
	wedgedMidChange
	besieged
	handedOver
	handoverDropped
	handoverInherited
	rostersCompeted
	wedgedAfterHandover
	grown
	shrunk
)

var stateNames = [...]string{
	sevenBrokers: "seven_brokers", withoutViews: "semantics_1", viewChanged: "view_changed", threeViewChanges: "three_view_changes",
	liarLed: "liar_led", ledgersForked: "ledgers_forked", lockAbandoned: "lock_abandoned", startAbandoned: "start_abandoned",
	startsSplit: "starts_split", rolledBack: "rolled_back", withdrew: "withdrew", baseFetched: "base_fetched", laterViewFetched: "later_view_fetched",
	crashedMidChange: "crashed_mid_change", crashedUnsynced: "crashed_unsynced", windowFilled: "window_filled", voteWithheld: "size_spent",
	privateCertificate: "private_certificate", freshnessWaited: "freshness_waited", liarProven: "liar_proven", forgerCaught: "forger_caught",
	loneObjection: "lone_objection", wedged: "wedged", wedgedMidChange: "wedged_mid_change", besieged: "besieged",
	handedOver: "handed_over", handoverDropped: "handover_dropped", handoverInherited: "handover_inherited", rostersCompeted: "rosters_competed",
	wedgedAfterHandover: "wedged_after_handover", grown: "grown", shrunk: "shrunk",
}
