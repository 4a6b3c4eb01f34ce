// Package agreement holds the rules by which brokers agree on a ledger and change their leader.
// It has no clock, disk, network, goroutine or lock. A [Member] is a value: its owner feeds it
// events, and asks it what to store and what to send. Brokers do that in package consensus, and
// `tocsin sim explore` does it from a seed. docs/protocol.md tells the same story with an example.
//
// # The idea
//
// Nothing here orders requests. The owner grows a ledger from whatever the leader sends, which
// may be lies, and says what it holds. A member signs a witness for each ledger that it holds.
// A quorum of witnesses is a lock. A member stores the lock and then signs a commit, and a
// quorum of commits is a certificate. Only certified records are shown to anyone (certify.go).
//
// An epoch is a series of views, each with one leader. A member that finds the leader slow or at
// fault (pace.go) wishes for the next view (wish.go). When a quorum wishes so, members stop
// signing, and agree in two more rounds where the next view starts (change.go, claim.go).
// A member that the leader starves or forks follows the others meanwhile (outcast.go).
// A view change can also end the epoch, in favour of a roster that the refresher offers (handover.go).
//
// # Invariants
//
// With at most f of 3f+1 members faulty, whatever the timing:
//
//  1. An honest member signs at most one root for each size in an epoch. Two signatures
//     with one size and different roots therefore prove a lie.
//  2. The locks of one view lie on one history, because two quorums share an honest member
//     and what it witnesses within a view only grows.
//  3. A view has at most one start, and its base contains everything certified in earlier views.
//  4. A view's first ledger is longer than every lock of earlier views. So the size of a lock shows
//     that it is not from an abandoned view, and a reader who waits for that size is not left waiting.
//  5. A member takes records back only for a start that a quorum has confirmed, after which no
//     later view or epoch can choose them, or for a lock that contradicts them. So f+1 honest
//     members hold whatever base is chosen.
//  6. Of any quorum, one honest member's [Member.Required] covers all that has been certified, or its epoch [Member.MayBeOver].
//  7. An honest member gives up its share of one roster at most, the same for all, and no view runs after that.
//
// Timing decides only when views change. A needless change costs a moment and blames nobody.
//
// # The owner's duties
//
//  1. Call [Member.Advance] before each other call, and [Member.Tick] twice in each timeout.
//  2. Call [Member.Held] only for a ledger that is synced.
//  3. Store each [Promise] from [Member.Unsynced] before passing it to [Member.Synced], one at a time.
//     If [Views.Cuts] has risen, cut the ledger back in the same synced step, and at no other time.
//  4. After a restart, give [New] the last promise stored and the size of the ledger.
//  5. Pass [Member.Hear] only what the member in that slot is known to have sent.
package agreement
