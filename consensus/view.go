package consensus

import (
	"errors"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

var (
	// ErrErased is returned for a record that retention has passed.
	ErrErased = errors.New("the record is no longer retained")
	// ErrUncertified is returned for a record beyond the certified ledger.
	ErrUncertified = errors.New("the record is not certified yet")
	// ErrNoKey is returned while the replica cannot sign: it is between epochs, no member, or listed without a key.
	ErrNoKey = errors.New("this broker has no signing key at the moment")
	// ErrBusy is returned when too many requests wait already. Try again shortly.
	ErrBusy = errors.New("too many requests are waiting")
)

// A View is where a replica stood at one moment. It never changes.
type View struct {
	// Roster is the highest that the replica has installed, or nil.
	Roster *signing.Roster
	// Member is true if Roster lists this broker, and stays so between epochs.
	Member bool
	// Leader is the slot that the replica takes for the leader, or 0.
	Leader int
	// Lock is the highest of Roster's epoch that the replica has synced, or nil.
	Lock *api.Quorum
	// Records from Floor up to Certified can be read, and the machine has applied them.
	Floor, Certified uint64
	// Report is the refresher's latest heartbeat, or nil.
	Report *api.SignedReport
	// Fault says why the replica cannot work, or is nil.
	Fault error

	// Changed is closed when there is a newer view.
	Changed <-chan struct{}
	// EpochEnded is closed when the replica erases its key for Roster, or stops. Without a key it is closed already.
	EpochEnded <-chan struct{}
}
