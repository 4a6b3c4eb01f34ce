package journal

import (
	"time"

	"github.com/tocsin/tocsin/signing"
)

// State is all that the refresher must remember across a crash.
type State struct {
	Cluster signing.ClusterID `json:"cluster"`
	// Delegation is the serial under which the brokers have been fenced, or 0 in a new journal.
	Delegation    uint64            `json:"delegation"`
	DelegationKey signing.PublicKey `json:"delegation_key"`
	// Since is when this journal took charge.
	Since     time.Time   `json:"since"`
	Instances []*Instance `json:"instances"`

	// Holder names this journal to the brokers. Term is that of the last lease that it has claimed, and Standby is set once it has let that go.
	Holder  string `json:"holder,omitempty"`
	Term    uint64 `json:"term,omitempty"`
	Standby bool   `json:"standby,omitempty"`

	// Roster is the highest that has been signed and not sealed, or that a broker has shown, as a serialized api.SignedRoster.
	Roster []byte `json:"roster,omitempty"`
	// Anchor lists, by slot, the instances of the roster whose lock is Roster's base. It is empty if that is not known.
	Anchor    []string `json:"anchor,omitempty"`
	Certified bool     `json:"certified"`
	// Change is the intent to end Roster's epoch. That to wedge it is never withdrawn.
	Change *Change `json:"change,omitempty"`
	// FailedEpochs counts those in a row that made no progress.
	FailedEpochs int `json:"failed_epochs,omitempty"`

	Turn       time.Time `json:"turn,omitzero"`
	Paused     bool      `json:"paused,omitempty"`
	WishesRead uint64    `json:"wishes_read,omitempty"`
	// BootFailures counts replacements in a row that never became healthy, and LastFailure is the latest of them.
	BootFailures  int            `json:"boot_failures,omitempty"`
	LastFailure   Failure        `json:"last_failure,omitzero"`
	ImageFailures map[string]int `json:"image_failures,omitempty"`
	GivenUp       []string       `json:"given_up,omitempty"`
	Replacements  uint64         `json:"replacements,omitempty"`
	// Resize holds the addresses of all slots after a resize that is under way. ResizeRefusal is why the last was given up.
	Resize        []string `json:"resize,omitempty"`
	ResizeRefusal string   `json:"resize_refusal,omitempty"`
}

// A Change is the reason for ending an epoch.
type Change struct {
	Reason string `json:"reason"`
	// Handover is set if the members are to be offered the next roster, and not wedged.
	Handover bool `json:"handover,omitempty"`
	// Failed epochs are not drained, and are followed by one with another leader.
	Failed bool `json:"failed,omitempty"`
	// Leader is the slot that led, or was to.
	Leader int `json:"leader,omitempty"`
	// Overdue is only read from old journals, and ignored.
	Overdue bool `json:"overdue,omitempty"`
}

// A Failure is a replacement that came to nothing.
type Failure struct {
	Image string `json:"image,omitempty"`
	Zone  string `json:"zone,omitempty"`
	Cause string `json:"cause"`
}

// A Role is where an instance stands in its life.
type Role string

// The roles, in the order that an instance takes them.
const (
	// A Candidate is being prepared, and no roster has listed it.
	Candidate Role = "candidate"
	// A Member is listed in State.Roster.
	Member Role = "member"
	// A Retired instance may hold part of the base, until an epoch without it has a certificate.
	Retired Role = "retired"
	// A Discarded instance is to be deleted.
	Discarded Role = "discarded"
	// A Kept instance stays in quarantine for forensics.
	Kept Role = "kept"
)

// Suspicion is the weight of the evidence against an instance. It never falls.
type Suspicion int

// The degrees of suspicion.
const (
	Clear Suspicion = iota
	// Doubted has been accused by f+1 members, once. It takes the next turn of the schedule.
	Doubted
	// Disputed is found only in old journals, and counts as Doubted.
	Disputed
	// Suspected has been accused by f+1 members repeatedly, or has lied to the refresher itself.
	Suspected
	// Proven has signed two ledgers of one size.
	Proven
)

// An Instance is a server that the refresher has asked for or adopted.
type Instance struct {
	Name string    `json:"name"`
	Slot int       `json:"slot"`
	Role Role      `json:"role"`
	Born time.Time `json:"born"`
	// Joined is when a roster first listed it.
	Joined time.Time `json:"joined,omitzero"`
	Image  string    `json:"image,omitempty"`
	Zone   string    `json:"zone,omitempty"`

	// Replaces, Reason and PriorTurn say why a candidate was booted, and what to restore if it fails.
	Replaces  string    `json:"replaces,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	PriorTurn time.Time `json:"prior_turn,omitzero"`
	// Offered is set before a handover may list the candidate. It may then become a member whatever this refresher does.
	Offered bool `json:"offered,omitempty"`
	// Token is erased at enrolment, when TLSKey is set.
	Token       []byte       `json:"token,omitempty"`
	PeerAddress string       `json:"peer_address,omitempty"`
	TLSKey      signing.Hash `json:"tls_key,omitzero"`

	// Served is true once it has been healthy as a member.
	Served    bool `json:"served,omitempty"`
	Requested bool `json:"requested,omitempty"`
	// Condemned says why it counts as dead although it may answer.
	Condemned string    `json:"condemned,omitempty"`
	Suspicion Suspicion `json:"suspicion,omitempty"`
	Grounds   string    `json:"grounds,omitempty"`
	// HasAccused is only read from old journals, and ignored.
	HasAccused  bool `json:"has_accused,omitempty"`
	Quarantined bool `json:"quarantined,omitempty"`
}

// Enrolled reports whether the instance's TLS key is known.
func (i *Instance) Enrolled() bool { return i.TLSKey != signing.Hash{} }
