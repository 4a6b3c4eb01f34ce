package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/tocsin/tocsin/api"
)

const snapshotVersion = 1

// A snapshot is JSON, whose encoder sorts the keys of maps. All of its text is valid UTF-8.
type snapshot struct {
	Version    int
	Editions   history[savedEdition]
	Stores     []savedStore
	Principals map[string]history[*savedPrincipal]
}

type savedEdition struct {
	Text string
	// Stores has, for each fluent of the policy, a place in the snapshot's Stores.
	Stores []int `json:",omitempty"`
}

type savedStore struct {
	Keys  map[string]history[bool] `json:",omitempty"`
	Rises history[rise]            `json:",omitempty"`
}

type savedPrincipal struct {
	Name       string
	Roles      []string          `json:",omitempty"`
	Keys       [][]byte          `json:",omitempty"`
	Attributes map[string]string `json:",omitempty"`
}

// Snapshot returns the whole state. Equal histories give equal bytes.
func (s *State) Snapshot() ([]byte, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	saved := snapshot{Version: snapshotVersion, Principals: map[string]history[*savedPrincipal]{}}
	stores := s.stores()
	for _, store := range stores {
		saved.Stores = append(saved.Stores, savedStore{store.keys, store.rises})
	}
	saved.Editions = convert(s.editions, func(e *edition) savedEdition {
		edition := savedEdition{Text: e.text}
		for _, fluent := range e.fluents {
			edition.Stores = append(edition.Stores, slices.Index(stores, e.stores[fluent.name]))
		}
		return edition
	})
	for name, changes := range s.principals {
		saved.Principals[name] = convert(changes, func(p *api.Principal) *savedPrincipal {
			if p == nil {
				return nil
			}
			return &savedPrincipal{p.Name, p.Roles, p.Keys, p.Attributes}
		})
	}
	return json.Marshal(saved)
}

// Restore replaces the state with a snapshot, or with that of an empty ledger if it is
// empty. On an error nothing changes.
func (s *State) Restore(data []byte) error {
	restored := NewState()
	if len(data) > 0 {
		if err := restored.load(data); err != nil {
			return fmt.Errorf("policy snapshot: %w", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.editions, s.principals = restored.editions, restored.principals
	s.version.Add(1)
	return nil
}

func (s *State) load(data []byte) error {
	var saved snapshot
	if err := json.Unmarshal(data, &saved); err != nil {
		return err
	}
	if saved.Version != snapshotVersion {
		return fmt.Errorf("it has version %d, and this program reads version %d", saved.Version, snapshotVersion)
	}
	if len(saved.Editions) == 0 {
		return errors.New("it has no policy")
	}
	stores := make([]*fluentStore, len(saved.Stores))
	for i, store := range saved.Stores {
		if store.Keys == nil {
			store.Keys = map[string]history[bool]{}
		}
		stores[i] = &fluentStore{store.Keys, store.Rises}
	}
	s.editions = nil
	for _, c := range saved.Editions {
		loaded, err := c.Value.load(stores)
		if err != nil {
			return err
		}
		s.editions = append(s.editions, change[*edition]{c.At, loaded})
	}
	for name, changes := range saved.Principals {
		s.principals[name] = convert(changes, func(p *savedPrincipal) *api.Principal {
			if p == nil {
				return nil
			}
			return &api.Principal{Name: p.Name, Roles: p.Roles, Keys: p.Keys, Attributes: p.Attributes}
		})
	}
	return nil
}

func (e savedEdition) load(stores []*fluentStore) (*edition, error) {
	policy, err := Parse(e.Text)
	if err != nil {
		return nil, err
	}
	loaded := &edition{policy, map[string]*fluentStore{}}
	for i, fluent := range policy.fluents {
		if i >= len(e.Stores) || e.Stores[i] < 0 || e.Stores[i] >= len(stores) {
			return nil, fmt.Errorf("fluent %s has no history", fluent.name)
		}
		loaded.stores[fluent.name] = stores[e.Stores[i]]
	}
	return loaded, nil
}

func convert[A, B any](from history[A], each func(A) B) history[B] {
	to := make(history[B], len(from))
	for i, c := range from {
		to[i] = change[B]{c.At, each(c.Value)}
	}
	return to
}
