package state

import (
	"sync/atomic"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/signing"
)

// A Machine implements [consensus.Cataloguer].
type Machine struct {
	cluster signing.ClusterID
	now     func() time.Time
	current atomic.Pointer[State]
	surveys surveyCache
}

// NewMachine returns an empty machine. The clock serves only to tell Next from Later, and decides no verdict.
func NewMachine(cluster signing.ClusterID, now func() time.Time) *Machine {
	m := &Machine{cluster: cluster, now: now}
	m.current.Store(newState(cluster))
	return m
}

// State returns the current state. Restore leaves it alone and starts another, so
// it stays true for every certified record that it has applied.
func (m *Machine) State() *State { return m.current.Load() }

// Decide implements [consensus.Machine].
func (m *Machine) Decide(request *signing.Request, index uint64, at time.Time) *api.Outcome {
	return m.State().decide(request, index, at.UnixNano(), &m.surveys)
}

// Apply implements [consensus.Machine].
func (m *Machine) Apply(entry *consensus.Entry) { m.State().apply(entry, &m.surveys) }

// Snapshot implements [consensus.Machine].
func (m *Machine) Snapshot() ([]byte, error) { return m.State().snapshot() }

// Restore implements [consensus.Machine].
func (m *Machine) Restore(snapshot []byte) error {
	restored := newState(m.cluster)
	if snapshot != nil {
		if err := restored.restore(snapshot); err != nil {
			return err
		}
	}
	m.current.Store(restored)
	return nil
}

// Retention implements [consensus.Machine].
func (m *Machine) Retention() *api.Retention {
	settings := m.State().currentSettings()
	return &api.Retention{AgeSeconds: settings.RetentionAgeSeconds, Bytes: settings.RetentionBytes}
}

// Volumes implements [consensus.Cataloguer].
func (m *Machine) Volumes() []*peerapi.Volume { return m.State().Volumes() }

// Standing implements [consensus.Machine]. Never depends on the state alone.
func (m *Machine) Standing(request *signing.Request) consensus.Standing {
	s := m.State()
	s.mu.RLock()
	defer s.mu.RUnlock()
	if _, err := s.identify(request); err != nil {
		return consensus.Never
	}
	if progress := s.progress(request, s.time); progress == Recorded || progress == Expired {
		return consensus.Never
	}
	// The ledger's time stands still while the cluster is idle.
	if s.progress(request, max(s.time, m.now().UnixNano())) == InTurn {
		return consensus.Next
	}
	return consensus.Later
}

// Unknown reports whether a key is neither a principal's nor the refresher's.
func (m *Machine) Unknown(key signing.PublicKey) bool {
	s := m.State()
	s.mu.RLock()
	defer s.mu.RUnlock()
	_, enrolled := s.keyOwners[key]
	return !enrolled && key != s.refresherKey
}

// Tags implements [consensus.Machine].
func (m *Machine) Tags(entry *consensus.Entry) []consensus.Tag {
	if entry.Record.Checkpoint != nil {
		return []consensus.Tag{CheckpointTag()}
	}
	if entry.Request == nil {
		return nil
	}
	tags := append(make([]consensus.Tag, 0, 3), RequestTag(entry.Request))
	if entry.Record.Outcome.GetRefusal() != "" {
		return tags
	}
	if before := entry.Record.Outcome.GetDurable(); before.GetHolder() != 0 {
		if entry.Request.Body.GetSubscribe() != nil {
			tags = append(tags, TakeoverTag(before.Holder))
		}
		return append(tags, ActivityTag(before.Origin))
	}
	channel, count := Notifications(entry)
	switch {
	case count == 0:
		return tags
	case channel == RefreshChannel:
		return append(tags, ChannelTag(channel), MixedTag(channel))
	}
	return m.surveys.of(entry.Request).appendServiceTags(append(tags, ChannelTag(channel)), channel)
}
