package state

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

const (
	// RefresherPrincipal holds the delegated key of the latest roster.
	RefresherPrincipal = "$refresher"
	// StrangerPrefix and its key name a publisher that paid with proof of work.
	StrangerPrefix = "key:"
	// RejectWorkRequired rejects an unknown key that has paid too little. Its detail is the number of bits.
	RejectWorkRequired = "work_required"

	roleAdmin   = "admin"
	roleAuditor = "ledger_auditor"

	maxPrincipals     = 100_000
	maxPrincipalBytes = 16 << 10
	maxNameBytes      = 256
)

// Identify names the signer of a request. Its errors are of type [*signing.RejectionError].
func (s *State) Identify(request *signing.Request) (string, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.identify(request)
}

func (s *State) identify(request *signing.Request) (string, error) {
	if s.size > 0 && request.Key == s.refresherKey {
		return RefresherPrincipal, nil
	}
	if name, ok := s.keyOwners[request.Key]; ok {
		return name, nil
	}
	if publish := request.Body.GetPublish(); publish != nil && !IsSystem(publish.Channel) {
		if bits := s.context.Policy().Work(publish.Channel); bits > request.Work() {
			return "", &signing.RejectionError{Reason: RejectWorkRequired, Detail: strconv.Itoa(bits)}
		} else if bits > 0 {
			return StrangerPrefix + request.Key.String(), nil
		}
	}
	return "", &signing.RejectionError{Reason: signing.RejectUnknownKey, Detail: "no principal holds the key " + request.Key.String()}
}

// Principal returns the latest version of a principal, or nil. Treat it as read-only.
func (s *State) Principal(name string) *api.Principal {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.principals[name]
}

// HoldsKey reports whether a key was a principal's just after a retained record.
func (s *State) HoldsKey(name string, key signing.PublicKey, record uint64) bool {
	return slices.ContainsFunc(s.context.Principal(name, record).GetKeys(), func(held []byte) bool { return signing.PublicKey(held) == key })
}

// Oversees reports whether a principal may see everyone's accounts.
func Oversees(principal *api.Principal) bool {
	return IsAdmin(principal) || slices.Contains(principal.GetRoles(), roleAuditor)
}

// IsAdmin reports whether a principal can send admin commands.
func IsAdmin(principal *api.Principal) bool {
	return slices.Contains(principal.GetRoles(), roleAdmin) && len(principal.Keys) > 0
}

func validName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && !strings.ContainsFunc(name, unicode.IsControl)
}

// checkPrincipal returns a refusal or nil.
func (s *State) checkPrincipal(principal *api.Principal) *api.Outcome {
	name := principal.GetName()
	switch {
	case !validName(name) || IsSystem(name) || strings.HasPrefix(name, StrangerPrefix):
		return refuse(RefusedInvalidCommand, "a principal's name has 1 to %d bytes, holds no control character and starts with neither $ nor %s", maxNameBytes, StrangerPrefix)
	case proto.Size(principal) > maxPrincipalBytes:
		return refuse(RefusedInvalidCommand, "a principal takes at most %d bytes", maxPrincipalBytes)
	case s.principals[name] == nil && len(s.principals) >= maxPrincipals:
		return refuse(RefusedTooMany, "a cluster has at most %d principals", maxPrincipals)
	}
	for i, raw := range principal.Keys {
		if len(raw) != len(signing.PublicKey{}) {
			return refuse(RefusedInvalidCommand, "key %d does not have 32 bytes", i+1)
		}
		key := signing.PublicKey(raw)
		owner, taken := s.keyOwners[key]
		if key == s.refresherKey {
			owner, taken = RefresherPrincipal, true
		}
		if taken && owner != name {
			return refuse(RefusedKeyInUse, "the key %s belongs to %q", key, owner)
		}
	}
	return nil
}

// setPrincipal removes the principal if it is given nil.
func (s *State) setPrincipal(record uint64, name string, principal *api.Principal) {
	s.indexPrincipal(name, principal)
	s.context.SetPrincipal(record, name, principal)
}

func (s *State) indexPrincipal(name string, principal *api.Principal) {
	for _, key := range s.principals[name].GetKeys() {
		delete(s.keyOwners, signing.PublicKey(key))
	}
	delete(s.principals, name)
	if principal == nil {
		return
	}
	s.principals[name] = principal
	for _, key := range principal.Keys {
		s.keyOwners[signing.PublicKey(key)] = name
	}
}
