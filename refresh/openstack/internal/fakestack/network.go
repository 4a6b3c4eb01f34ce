package fakestack

import (
	"net/http"
	"slices"
	"strconv"
	"time"
)

// A Port is a Neutron port.
type Port struct {
	ID             string    `json:"id"`
	Name           string    `json:"name"`
	Description    string    `json:"description"`
	DeviceID       string    `json:"device_id"`
	Enabled        bool      `json:"admin_state_up"`
	SecurityGroups []string  `json:"security_groups"`
	FixedIPs       []object  `json:"fixed_ips"`
	Created        time.Time `json:"created_at"`
}

// A FloatingIP is a Neutron floating IP.
type FloatingIP struct {
	ID      string `json:"id"`
	Address string `json:"floating_ip_address"`
	PortID  string `json:"port_id"`
}

func (s *Stack) networkRoutes() map[string]handler {
	const root = " /network/v2.0"
	return map[string]handler{
		"POST" + root + "/ports": s.createPort,
		"GET" + root + "/ports": func(r *request) (int, any) {
			description := r.URL.Query().Get("description")
			return http.StatusOK, page(s, r, "ports", s.state.Ports, func(port *Port) bool {
				return description == "" || s.state.IgnoreFilters || port.Description == description
			})
		},
		"PUT" + root + "/ports/{id}":    s.updatePort,
		"DELETE" + root + "/ports/{id}": s.deletePort,
		"GET" + root + "/floatingips": func(r *request) (int, any) {
			byID := map[string]*FloatingIP{}
			for _, address := range s.state.FloatingIPs {
				byID[address.ID] = address
			}
			return http.StatusOK, page(s, r, "floatingips", byID, func(*FloatingIP) bool { return true })
		},
		"PUT" + root + "/floatingips/{id}":                   s.moveFloatingIP,
		"GET" + root + "/subnets/" + SubnetID:                fixed(object{"subnet": object{"network_id": NetworkID, "ip_version": 4}}),
		"GET" + root + "/subnets/{id}":                       notFound,
		"GET" + root + "/security-groups/" + SecurityGroupID: fixed(object{"security_group": object{}}),
		"GET" + root + "/security-groups/{id}":               notFound,
		"GET" + root + "/quotas/project/details.json": func(*request) (int, any) {
			return http.StatusOK, object{"quota": object{"port": object{"used": len(s.state.Ports), "reserved": 0, "limit": s.state.PortQuota}}}
		},
	}
}

func (s *Stack) createPort(r *request) (int, any) {
	if len(s.state.Ports) >= s.state.PortQuota {
		return http.StatusConflict, "Quota exceeded for resources: ['port']."
	}
	var body struct{ Port *Port }
	s.decode(r, &body)
	port := body.Port
	port.ID, port.Enabled, port.Created = s.newID(), true, time.Now().UTC()
	port.FixedIPs = []object{{"subnet_id": SubnetID, "ip_address": s.freeAddress()}}
	s.state.Ports[port.ID] = port
	return http.StatusCreated, object{"port": port}
}

// freeAddress returns the lowest, so a new broker often gets the address of one just deleted.
func (s *Stack) freeAddress() string {
	used := map[any]bool{}
	for _, port := range s.state.Ports {
		for _, ip := range port.FixedIPs {
			used[ip["ip_address"]] = true
		}
	}
	for i := 10; ; i++ {
		if address := s.prefix + strconv.Itoa(i); !used[address] {
			return address
		}
	}
}

func (s *Stack) updatePort(r *request) (int, any) {
	port := s.state.Ports[r.PathValue("id")]
	if port == nil {
		return notFound(r)
	}
	s.decode(r, &struct{ Port *Port }{port})
	return http.StatusOK, object{"port": port}
}

func (s *Stack) deletePort(r *request) (int, any) {
	id := r.PathValue("id")
	if s.state.Ports[id] == nil {
		return notFound(r)
	}
	delete(s.state.Ports, id)
	for _, address := range s.state.FloatingIPs {
		if address.PortID == id {
			address.PortID = ""
		}
	}
	return http.StatusNoContent, nil
}

// moveFloatingIP takes a port that is unbound or disabled, and disassociates on an empty update, as Neutron does.
func (s *Stack) moveFloatingIP(r *request) (int, any) {
	var body struct{ FloatingIP FloatingIP }
	s.decode(r, &body)
	target := body.FloatingIP.PortID
	i := slices.IndexFunc(s.state.FloatingIPs, func(address *FloatingIP) bool { return address.ID == r.PathValue("id") })
	if i < 0 || (target != "" && s.state.Ports[target] == nil) {
		return notFound(r)
	}
	for j, other := range s.state.FloatingIPs {
		if j != i && target != "" && other.PortID == target {
			return http.StatusConflict, "The port already has a floating IP."
		}
	}
	s.state.FloatingIPs[i].PortID = target
	return http.StatusOK, object{"floatingip": s.state.FloatingIPs[i]}
}
