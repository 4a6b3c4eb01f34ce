package command

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

// A server is [cloud.Server] as the program spells it.
type server struct {
	Instance     string      `json:"instance"`
	Slot         int         `json:"slot"`
	State        cloud.State `json:"state"`
	PeerAddress  string      `json:"peer_address"`
	HoldsAddress bool        `json:"holds_address"`
	Host         string      `json:"host"`
	Image        string      `json:"image"`
	Zone         string      `json:"zone"`
	Created      time.Time   `json:"created"`
}

// mostSlots is far above any cluster's size.
const mostSlots = 64

func (s server) checked() (cloud.Server, error) {
	address, err := netip.ParseAddrPort(s.PeerAddress)
	switch {
	case !slices.Contains([]cloud.State{cloud.Booting, cloud.Running, cloud.Stopped, cloud.Quarantined}, s.State):
		return cloud.Server{}, fmt.Errorf(`the "state" of %s must be booting, running, stopped or quarantined, not %q`, s.Instance, s.State)
	case (s.State == cloud.Running || s.PeerAddress != "") && (err != nil || address.Port() == 0 || address.Addr().IsUnspecified()):
		return cloud.Server{}, fmt.Errorf(`the "peer_address" of %s must be an IP address and a port, such as 192.0.2.1:7410, not %q`, s.Instance, s.PeerAddress)
	case s.Slot < 0 || s.Slot > mostSlots || s.Slot == 0 && s.State == cloud.Running:
		return cloud.Server{}, fmt.Errorf(`the "slot" of %s must be the one that it was booted for, not %d`, s.Instance, s.Slot)
	}
	return cloud.Server{
		Instance: s.Instance, Slot: s.Slot, State: s.State, PeerAddress: s.PeerAddress, HoldsAddress: s.HoldsAddress,
		Host: display.Printable(s.Host), Image: s.Image, Zone: s.Zone, Created: s.Created,
	}, nil
}

// decode is strict, because a misspelt field would otherwise read as a server that is gone or has lost its address.
func decode(output []byte, into any) error {
	if !bytes.HasPrefix(bytes.TrimSpace(output), []byte("{")) {
		return errors.New("it must print one JSON object, and send anything else to standard error")
	}
	decoder := json.NewDecoder(bytes.NewReader(output))
	decoder.DisallowUnknownFields()
	var mistyped *json.UnmarshalTypeError
	if err := decoder.Decode(into); errors.As(err, &mistyped) {
		return fmt.Errorf("%q cannot be a JSON %s", mistyped.Field, mistyped.Value)
	} else if err != nil {
		return fmt.Errorf("its answer cannot be read: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("it printed more after its JSON object")
	}
	return nil
}

func readDone(output []byte) error { return decode(output, new(struct{})) }

func readBooted(output []byte, instance string, slot int) (cloud.Server, error) {
	var booted server
	if err := decode(output, &booted); err != nil {
		return cloud.Server{}, err
	}
	if booted.Instance != instance || booted.Slot != slot || booted.State != cloud.Running {
		return cloud.Server{}, fmt.Errorf(`it must answer with "instance" %q, "slot" %d and "state" "running", not %q, %d and %q`,
			instance, slot, booted.Instance, booted.Slot, booted.State)
	}
	return booted.checked()
}

// readListing passes over the servers of others, since what is listed may be deleted.
func readListing(output []byte, cluster signing.ClusterID) ([]cloud.Server, error) {
	var listing struct {
		Servers []server `json:"servers"`
	}
	if err := decode(output, &listing); err != nil {
		return nil, err
	}
	if listing.Servers == nil {
		return nil, errors.New(`its answer needs "servers", which is [] if there are none`)
	}
	var servers []cloud.Server
	seen := map[string]bool{}
	for _, listed := range listing.Servers {
		switch {
		case listed.Instance == "":
			return nil, errors.New(`a server has no "instance"`)
		case !guest.Owns(cluster, listed.Instance):
			continue
		case seen[listed.Instance]:
			return nil, fmt.Errorf("%s is listed twice", listed.Instance)
		}
		checked, err := listed.checked()
		if err != nil {
			return nil, err
		}
		servers, seen[listed.Instance] = append(servers, checked), true
	}
	return servers, nil
}
