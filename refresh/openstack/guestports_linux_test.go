package openstack

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

// silence is how long nothing must come for a port to count as closed. A guest's kernel would accept or refuse much sooner.
const silence = 8 * time.Second

var scannedPorts = []string{"22", "53", "7400", "7401", "7402", "7403", downloadPort, "21000", "21002"}

func dialFrom(source, target string) error {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}, Timeout: silence}
	connection, err := dialer.Dial("tcp", target)
	if err == nil {
		connection.Close()
	}
	return err
}

// scanPorts compares what passes over TCP with the manual's table. A refusal has passed, too.
func (g *guests) scanPorts() {
	g.findCluster()
	slot, _, _ := net.SplitHostPort(g.cluster.Slots[0])
	refresherAddress := g.terraform("output", "-raw", "refresher_address")
	broker, other, refresher := g.server(g.brokers[1].Instance), g.server(g.brokers[0].Instance), g.server("tocsin-refresher")

	var scans sync.WaitGroup
	for source, open := range map[string]map[string][]string{
		servicesAddress: {slot: {"7400", "7403"}, refresherAddress: {"22", "7403"}},
		clientAddress:   {slot: {"7400"}, refresherAddress: nil},
		strangerAddress: {slot: nil, refresherAddress: nil},
	} {
		for host, want := range open {
			for _, port := range scannedPorts {
				scans.Go(func() {
					if err := dialFrom(source, net.JoinHostPort(host, port)); os.IsTimeout(err) == slices.Contains(want, port) {
						g.t.Errorf("from %s to %s:%s: %v, and only %v should be open", source, host, port, err, want)
					}
				})
			}
		}
	}
	scans.Wait()
	g.scanFrom(broker, map[string][]string{
		g.fixedAddress(other): {"7401", "7402"}, g.fixedAddress(refresher): nil, slot: nil,
		servicesAddress: {"53", downloadPort}, strangerAddress: nil,
	})
	g.scanFrom(refresher, map[string][]string{
		g.fixedAddress(other): {"7401"}, slot: {"7400"}, servicesAddress: {"53", downloadPort, "21000"}, strangerAddress: nil,
	})
	g.passed("only the ports in the manual's table are open")
	g.scrapeMetrics()
}

func (g *guests) fixedAddress(server *servers.Server) string {
	list, err := collect(g.t.Context(), ports.List(g.member.network, ports.ListOpts{DeviceID: server.ID}), ports.ExtractPorts)
	must(g.t, err)
	return list[0].FixedIPs[0].IPAddress
}

func (g *guests) scanFrom(server *servers.Server, open map[string][]string) {
	var script strings.Builder
	var want []string
	for host, passing := range open {
		for _, port := range scannedPorts {
			fmt.Fprintf(&script, "(: <>/dev/tcp/%s/%s; echo %[1]s:%[2]s) 2>/dev/null &\n", host, port)
			if slices.Contains(passing, port) {
				want = append(want, host+":"+port)
			}
		}
	}
	fmt.Fprintf(&script, "sleep %.0f; kill $(jobs -rp); true", silence.Seconds())
	passed := strings.Fields(g.inside(server, script.String()))
	slices.Sort(passed)
	if slices.Sort(want); !slices.Equal(passed, want) {
		g.t.Errorf("%s reaches %v, and should reach %v", server.Name, passed, want)
	}
}

func (g *guests) scrapeMetrics() {
	var targets struct {
		Refresher string
		Brokers   []string
	}
	must(g.t, json.Unmarshal([]byte(g.terraform("output", "-json", "metrics_targets")), &targets))
	for _, target := range append(targets.Brokers, targets.Refresher) {
		reply, err := http.Get("http://" + target + "/metrics")
		must(g.t, err)
		text, err := io.ReadAll(reply.Body)
		reply.Body.Close()
		if err != nil || !strings.Contains(string(text), "\ntocsin_") {
			g.t.Errorf("%s serves no metrics: %v", target, err)
		}
	}
}
