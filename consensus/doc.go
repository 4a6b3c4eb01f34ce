// Package consensus turns signed requests into a certified ledger.
//
// Raft orders requests into blocks, but is not believed. Each [Replica] runs the
// blocks through its [Machine], syncs the records and witnesses the result to its
// peers. A quorum of witnesses is a lock; a replica syncs the lock and commits; a
// quorum of commits is a certificate. Only certified records may be shown to anyone.
//
// A replica also owns the broker's peer port: it serves the other members, and the
// refresher that enrols it, wedges its epochs and installs its rosters.
// docs/protocol.md says why this is safe.
package consensus
