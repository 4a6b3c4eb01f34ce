// Package signing makes and checks everything that Tocsin signs: delegations,
// rosters, requests, votes, receipts and vouches. It uses no network and keeps
// no state. docs/formats.md gives the bytes, well enough to write a second verifier.
//
// Trust flows one way. A [Cluster] holds the root key; the root key signs a
// [Delegation]; the delegated key signs a [Roster]; and a quorum of the keys in
// one roster certifies the ledger.
package signing

import "errors"

// formatVersion is the version of every signed message and file of this package.
const formatVersion = 1

// ErrInvalid marks every failure of verification.
var ErrInvalid = errors.New("not authentic")
