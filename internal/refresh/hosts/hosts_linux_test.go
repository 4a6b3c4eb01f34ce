package hosts

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/guest"
	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

// fakeSSH runs the command in the folder named as the host. .ci/hosts has the real thing.
const fakeSSH = `#!/bin/sh
echo "$@" >>"$LAB/arguments"
while [ "$1" != -- ]; do shift; done
[ ! -e "$LAB/$2.down" ] || { echo No route to host >&2; exit 255; }
mkdir -p "$LAB/$2" && cd "$LAB/$2" && printf 'Welcome!\nNo mail.' && exec sh -c "$3"
`

type lab struct {
	*Cloud
	t   *testing.T
	dir string
}

func newLab(t *testing.T, config Config, addresses ...string) lab {
	dir := t.TempDir()
	for name, text := range map[string]string{"ssh": fakeSSH, "program": "#!/bin/sh\nexec sleep 600\n", "known_hosts": ""} {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	t.Setenv("LAB", dir)
	config.Dir, config.Program, config.KnownHosts, config.RemoteDir = dir, filepath.Join(dir, "program"), filepath.Join(dir, "known_hosts"), "it's $HOME"
	config.Timeout = defaultBootTimeout
	c, err := New(config, &signing.Cluster{ID: signing.ClusterID{0xab}, Slots: addresses}, nil)
	testkit.Check(t, err)
	return lab{c, t, dir}
}

var fourHosts = []string{"a:7400", "b:7400", "c:7400", "d:7400"}

func name(suffix string) string { return "tocsin-ab000000-" + suffix }

func (l lab) boot(slot int, suffix, replaces string) (cloud.Server, error) {
	ctx := context.WithoutCancel(l.t.Context())
	l.t.Cleanup(func() { _ = l.Delete(ctx, name(suffix)) })
	return l.Boot(ctx, cloud.Spec{Replaces: replaces, Broker: &peerapi.BrokerConfig{Slot: uint32(slot), Instance: name(suffix), Token: []byte("secret")}})
}

func (l lab) must(err error) {
	l.t.Helper()
	testkit.Check(l.t, err)
}

func (l lab) expect(want ...string) {
	l.t.Helper()
	servers, err := l.List(l.t.Context())
	l.must(err)
	var got []string
	for _, s := range servers {
		got = append(got, strings.TrimSpace(fmt.Sprint(strings.TrimPrefix(s.Instance, name("")), " ", s.State, " ", s.PeerAddress)))
	}
	if !slices.Equal(got, want) {
		l.t.Errorf("listed %q, want %q", got, want)
	}
}

func TestASuccessorStartsBesideItsPredecessor(t *testing.T) {
	l, ctx := newLab(t, Config{}, fourHosts...), t.Context()
	for _, suffix := range []string{"old", "old", "young"} {
		_, err := l.boot(2, suffix, "")
		l.must(err)
	}
	l.expect("old running b:7410", "young running b:7413")
	l.must(l.Quarantine(ctx, name("old")))
	l.expect("old quarantined b:7410", "young running b:7413")

	logs, _ := filepath.Glob(filepath.Join(l.dir, "b", "*", name("old"), "log"))
	if len(logs) != 1 {
		t.Fatalf("the logs are %v", logs)
	}
	l.must(os.WriteFile(logs[0], []byte("the end\n"), 0o600))
	if log, err := l.ReadLog(ctx, name("old")); log != "the end\n" || err != nil {
		t.Errorf("its log is %q, %v", log, err)
	}

	down := filepath.Join(l.dir, "b.down")
	l.must(os.WriteFile(down, nil, 0o600))
	l.expect("young unreachable b:7413")
	if l.Delete(ctx, name("young")) == nil {
		t.Error("a server was deleted on a host that is down")
	}
	l.must(os.Remove(down))
	l.must(l.Delete(ctx, name("old")))
	l.must(l.Delete(ctx, name("young")))
	l.expect()
	if arguments, _ := os.ReadFile(filepath.Join(l.dir, "arguments")); len(arguments) == 0 || strings.Contains(string(arguments), "c2VjcmV0") {
		t.Error("the token was an argument")
	}
}

func TestABrokerStartedByHandEndsWithItsServer(t *testing.T) {
	l := newLab(t, Config{}, fourHosts...)
	_, err := l.boot(1, "old", "")
	l.must(err)
	data := filepath.Join(l.dir, "a", l.config.RemoteDir, name("old"), "data")
	l.must(os.Mkdir(data, 0o700))
	// The shell opens the lock, as this process would be killed for it.
	broker := exec.CommandContext(t.Context(), "sh", "-c", "exec 7>lock; echo; exec sleep 120")
	broker.Dir = data
	output, err := broker.StdoutPipe()
	l.must(err)
	l.must(broker.Start())
	_, err = output.Read(make([]byte, 1))
	l.must(err)
	l.must(l.Delete(t.Context(), name("old")))
	if broker.Wait() == nil {
		t.Error("it ran on")
	}
}

func TestAPoolReimagesOnlyEmptyHosts(t *testing.T) {
	l := newLab(t, Config{
		Addresses: []string{"a", "b", "c", "d"}, MoveAddress: []string{"true"}, Reimage: []string{"sh", "-c", `echo $TOCSIN_HOST >>reimaged`},
	}, fourHosts...)
	var group sync.WaitGroup
	for slot := 1; slot <= 4; slot++ {
		group.Go(func() {
			if _, err := l.boot(slot, fmt.Sprint(slot), ""); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	_, err := l.boot(1, "1", "")
	l.must(err)
	if _, err := l.boot(1, "5", name("1")); err == nil || !strings.Contains(err.Error(), "no host is empty") {
		t.Error(err)
	}
	reimaged, _ := os.ReadFile(filepath.Join(l.dir, "reimaged"))
	if hosts := slices.Sorted(strings.FieldsSeq(string(reimaged))); !slices.Equal(hosts, l.config.Addresses) {
		t.Errorf("reimaged %v", hosts)
	}
}

func TestABoundHostIsWipedOnlyIfTheClusterCanSpareIt(t *testing.T) {
	var addresses []string
	var listeners []net.Listener
	for i := range 4 {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.%d:0", i+1))
		testkit.Check(t, err)
		defer listener.Close()
		addresses, listeners = append(addresses, listener.Addr().String()), append(listeners, listener)
	}
	l := newLab(t, Config{Reimage: []string{"true"}}, addresses...)
	_, err := l.boot(1, "old", "")
	l.must(err)
	if _, err := l.boot(1, "young", name("old")); err == nil || !strings.Contains(err.Error(), "is still there") {
		t.Errorf("after a command that wipes nothing: %v", err)
	}
	listeners[2].Close()
	if _, err := l.boot(1, "young", name("old")); err == nil || !strings.Contains(err.Error(), "cannot spare") {
		t.Errorf("with another slot down: %v", err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for want, config := range map[string]Config{
		`"known_hosts" is required`:  {},
		`without "move_address"`:     {Addresses: []string{"a", "b", "c", "d", "e"}},
		`a user goes in "user"`:      {Addresses: []string{"root@a", "b", "c", "d"}},
		`"-oProxyCommand" is not`:    {Addresses: []string{"-oProxyCommand", "b", "c", "d"}},
		"A is there twice":           {Addresses: []string{"a", "A", "c", "d"}},
		"need at least as many":      {Addresses: []string{"a"}, MoveAddress: []string{"true"}, KnownHosts: os.DevNull},
		"absent: no such file or di": {KnownHosts: "absent"},
	} {
		if _, err := New(config, &signing.Cluster{Slots: fourHosts}, []int{1, 2, 3, 4}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func FuzzListing(f *testing.F) {
	entry := "server " + name("x") + ` running yes {"version":1,"slot":1,"port":7410}` + "\n"
	f.Add(entry)
	f.Add(strings.Repeat(entry, mostServers+1) + "end of servers\n")
	f.Add("server " + name(";reboot") + " running yes {}\nend of servers\n")
	f.Fuzz(func(t *testing.T, output string) {
		servers, err := host{address: "a", cluster: guest.NewCluster(&signing.Cluster{ID: signing.ClusterID{0xab}})}.readListing([]byte(output))
		if len(servers) > mostServers || err == nil && !strings.Contains(output, "end of servers") {
			t.Errorf("it believed %d servers", len(servers))
		}
		for _, s := range servers {
			if strings.Trim(s.Instance, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" || s.PeerAddress != "" && !strings.HasPrefix(s.PeerAddress, "a:") {
				t.Errorf("it believed %+v", s)
			}
		}
	})
}

func TestHostKeysThatSSHCannotReadAreNamed(t *testing.T) {
	l := newLab(t, Config{}, fourHosts...)
	l.must(os.WriteFile(l.config.KnownHosts, []byte("\xff\xfea\x00"), 0o600))
	if _, err := New(l.config, &signing.Cluster{Slots: fourHosts}, nil); err == nil || !strings.Contains(err.Error(), "byte order mark") {
		t.Error(err)
	}
}

func TestAClusterGrowsOnlyOntoListedHosts(t *testing.T) {
	seven, hosts := slices.Concat(fourHosts, []string{"e:7400", "f:7400", "g:7400"}), strings.Split("abcdefg", "")
	for want, config := range map[string]Config{"hosts of all 7 slots": {}, "need 8 hosts": {Addresses: hosts, MoveAddress: []string{"true"}}} {
		if err := newLab(t, config, fourHosts...).Resize(t.Context(), seven); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
	l := newLab(t, Config{Addresses: hosts}, fourHosts...)
	l.must(l.Resize(t.Context(), seven))
	_, err := l.boot(7, "new", "")
	l.must(err)
	l.expect("new running g:7410")
}

func TestAnSSHConfigCannotUnpinAKey(t *testing.T) {
	ssh, err := exec.LookPath("ssh")
	if err != nil {
		t.Skip(err)
	}
	l := newLab(t, Config{SSHConfig: filepath.Join(t.TempDir(), "config")}, "a:7400")
	l.must(os.WriteFile(l.config.SSHConfig, []byte("StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nControlMaster auto\nControlPath /shared\n"), 0o600))
	// With -G it prints the settings in force, and connects to nothing.
	l.must(os.WriteFile(filepath.Join(l.dir, "ssh"), []byte("#!/bin/sh\nexec "+ssh+` -G "$@"`), 0o700))
	output, err := host{"a", &l.config, l.cluster}.remote(t.Context(), "list", "", nil, l.config.Timeout)
	l.must(err)
	for setting, want := range map[string]bool{"stricthostkeychecking true": true, "userknownhostsfile " + l.config.KnownHosts: true, "controlpath /shared": false} {
		if strings.Contains(string(output), setting+"\n") != want {
			t.Errorf("%q is in force: %v", setting, !want)
		}
	}
}

func TestARecordOfALaterVersionIsNotTakenForAHalfMadeServer(t *testing.T) {
	h := host{address: "a", cluster: guest.NewCluster(&signing.Cluster{ID: signing.ClusterID{0xab}})}
	servers, err := h.readListing([]byte("server " + name("x") + ` running yes {"version":2,"slot":"one"}` + "\nend of servers\n"))
	if err == nil || !strings.Contains(err.Error(), "has version 2") {
		t.Errorf("it lists %+v (%v)", servers, err)
	}
}
