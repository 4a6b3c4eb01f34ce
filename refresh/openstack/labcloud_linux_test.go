package openstack

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"go.yaml.in/yaml/v3"

	"github.com/tocsin/tocsin/refresh/openstack/internal/hypervisor"
)

// labPace allows for a control plane that shares a small machine with the test.
func labPace() pace {
	patient := defaultPace
	patient.request = patience
	return patient
}

func labSession(t *testing.T, name string) *session {
	credentials, err := readCredentials(Config{Cloud: name})
	must(t, err)
	if url := credentials.auth.IdentityEndpoint; !strings.HasPrefix(url, "http://127.0.0.1:") && !strings.HasPrefix(url, "http://"+servicesAddress+":") {
		t.Fatalf("the cloud %q is not a lab", name)
	}
	s, err := newLogin(credentials, "", labPace()).session(t.Context())
	must(t, err)
	return s
}

// writeVariables gives the module the lab's settings, and the URL at which this test serves the program.
func writeVariables(t *testing.T, module, binary string) {
	program, err := os.ReadFile(binary)
	must(t, err)
	server := httptest.NewServer(http.FileServer(http.Dir(filepath.Dir(binary))))
	t.Cleanup(server.Close)
	variables, err := os.ReadFile("testdata/lab.tfvars")
	must(t, err)
	variables = fmt.Appendf(variables, "binary = { url = \"%s/tocsin\", sha256 = \"%x\" }\n", server.URL, sha256.Sum256(program))
	must(t, os.WriteFile(filepath.Join(module, "terraform.tfvars"), variables, 0o600))
}

// driverFrom returns a driver for another cluster on the module's resources, with the member's password.
func driverFrom(t *testing.T, refresherConfig string) *Cloud {
	return mustCloud(t, membersConfig(t, refresherConfig), 1, labPace())
}

func membersConfig(t *testing.T, refresherConfig string) Config {
	var file struct{ Cloud struct{ OpenStack Config } }
	must(t, yaml.Unmarshal([]byte(refresherConfig), &file))
	config := file.Cloud.OpenStack
	config.Cloud, config.CloudsFile = "lab", ""
	return config
}

// applicationCredential returns a clouds.yaml like the one that Horizon offers with a new credential.
func applicationCredential(t *testing.T, member *session) []byte {
	identity, err := openstack.NewIdentityV3(member.provider, gophercloud.EndpointOpts{})
	must(t, err)
	user, err := member.provider.GetAuthResult().(tokens.CreateResult).ExtractUser()
	must(t, err)
	name := fmt.Sprint("tocsin-", time.Now().Unix())
	credential, err := applicationcredentials.Create(t.Context(), identity, user.ID, applicationcredentials.CreateOpts{Name: name}).Extract()
	must(t, err)
	return fmt.Appendf(nil, `clouds:
  openstack:
    auth:
      auth_url: %s
      application_credential_id: %q
      application_credential_secret: %q
    region_name: "RegionOne"
    interface: "public"
    identity_api_version: 3
    auth_type: "v3applicationcredential"
`, member.provider.IdentityEndpoint, credential.ID, credential.Secret)
}

// labServers follows Neutron's ports, which is cheaper than Nova's list. Only an administrator can read user data back.
func labServers(member, admin *session) func(context.Context) ([]hypervisor.Server, error) {
	built := map[string]*servers.Server{}
	return func(ctx context.Context) ([]hypervisor.Server, error) {
		list, portsErr := collect(ctx, ports.List(member.network, nil), ports.ExtractPorts)
		addresses, err := member.floatingIPs(ctx)
		if err := errors.Join(portsErr, err); err != nil {
			return nil, err
		}
		var running []hypervisor.Server
		for _, port := range list {
			if !strings.HasPrefix(port.DeviceOwner, "compute:") {
				continue
			}
			if built[port.DeviceID] == nil {
				server, err := servers.Get(ctx, admin.compute, port.DeviceID).Extract()
				if err != nil {
					return nil, err
				}
				if server.Status != statusActive {
					continue
				}
				built[server.ID] = server
			}
			server := built[port.DeviceID]
			guest := hypervisor.Server{ID: server.ID, Name: server.Name, UserData: *server.Userdata, Address: port.FixedIPs[0].IPAddress, Cut: !port.AdminStateUp}
			for text, address := range addresses {
				if address.PortID == port.ID {
					guest.FloatingIP = text
				}
			}
			running = append(running, guest)
		}
		return running, nil
	}
}

// checkRendered gives what a server was really sent to cloud-init's and systemd's own checkers.
func checkRendered(t *testing.T, guest *hypervisor.Guest, binary string) {
	userData, unit := filepath.Join(t.TempDir(), "user-data"), filepath.Join(t.TempDir(), "tocsin.service")
	must(t, os.WriteFile(userData, []byte(guest.UserData), 0o600))
	must(t, os.WriteFile(unit, []byte(strings.ReplaceAll(guest.Unit, hypervisor.Program, binary)), 0o644))
	must(t, os.WriteFile(filepath.Join(filepath.Dir(unit), "tocsin-setup.service"), []byte(setupUnit), 0o644))
	mustRun(t, "cloud-init-schema", userData)
	// A misspelt setting is only a warning, and would drop a protection.
	if warnings := mustRun(t, "systemd-analyze", "verify", unit); strings.Contains(warnings, "tocsin") {
		t.Errorf("the unit of %s: %s", guest.Name, warnings)
	}
	mustRun(t, "systemd-analyze", "security", "--offline=true", "--threshold=15", unit)
}

func wantEmptyProject(t *testing.T, member, admin *session) {
	leftPorts, err := collect(t.Context(), ports.List(admin.network, nil), ports.ExtractPorts)
	must(t, err)
	leftServers, err := collect(t.Context(), servers.List(member.compute, nil), servers.ExtractServers)
	must(t, err)
	softDeleted, err := collect(t.Context(), servers.List(admin.compute, servers.ListOpts{AllTenants: true, Status: statusSoftDeleted}), servers.ExtractServers)
	must(t, err)
	addresses, err := member.floatingIPs(t.Context())
	must(t, err)
	if len(leftPorts)+len(leftServers)+len(softDeleted)+len(addresses) > 0 {
		t.Fatalf("left: %d ports, %d servers, %d soft-deleted servers, %d floating IPs", len(leftPorts), len(leftServers), len(softDeleted), len(addresses))
	}
}
