package gateway_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/client/internal/rig"
	"github.com/tocsin/tocsin/internal/testkit"
)

func TestAPollPublishesOnlyWhatIsNewOrChanged(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") == "secret" {
			fmt.Fprint(w, f.read("catalogue"))
		}
	}))
	t.Cleanup(server.Close)
	f.write("key", "secret")
	f.write("catalogue", "id,level\na,1\nb,1\nc,high\n")
	options := f.options(fmt.Sprintf(`inputs:
  poll: {name: list, url: %q, every: 1s, header_files: {X-Key: key}, map: {value: level, id: id, subtype: id}, service: s, type: ThreatLevelChange}`, server.URL))
	s := startSite(t, options)
	s.awaitTold("", "a=1 b=1")
	check(t, s.Close())
	f.write("catalogue", "id,level\nd,1\na,1\nb,0\nc,high\n")
	s.start(options)
	s.awaitTold("", "a=1 b=1 d=1 b=0")

	t.Log("an export that failed changes nothing")
	for _, broken := range []string{"", "id,level\ne,1\n\"f"} {
		failures := s.metric("input_failures_total", "list")
		f.write("catalogue", broken)
		await(t, true, func() bool { return s.metric("input_failures_total", "list") != failures })
	}
	if s.metric("input_up", "list") != "0" || s.metric("input_lag_seconds", "list") == "0" {
		t.Error("the metrics do not show the failure")
	}
	f.write("catalogue", "id,level\nd,1\na,1\nb,1\nc,high\n")
	s.awaitTold("", "a=1 b=1 d=1 b=0 b=1")
	s.awaitMetric("input_lag_seconds", "list", "0")
	if rejected := f.read("gateway-state/list.rejected.jsonl"); strings.Count(rejected, "\n") != 1 || !strings.Contains(rejected, `"row":{"id":"c","level":"high"}`) {
		t.Error(rejected)
	}
}

func event(name string) string {
	return fmt.Sprintf(`{"event_type":"alert","dest_ip":"192.0.2.1","alert":{"signature":%q,"severity":1}}`+"\n", name)
}

func (f folder) add(name, text string) {
	f.t.Helper()
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	check(f.t, err)
	defer file.Close()
	_, err = file.WriteString(text)
	check(f.t, err)
}

func TestALogIsFollowedThroughEveryKindOfRotation(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	// A file system's clock is too coarse to order files that are written within a millisecond.
	var clock time.Time
	rotate := func(from, to string) {
		clock = slices.MaxFunc([]time.Time{clock, time.Now()}, time.Time.Compare).Add(time.Second)
		check(t, os.Chtimes(f.path(from), clock, clock))
		check(t, os.Rename(f.path(from), f.path(to)))
	}
	f.add("eve.json.9", event("rotated before the start"))
	f.add("eve.json", event("before the start")+event("a")[:20])
	options := f.options("inputs: {follow: {name: ids, file: eve.json, preset: suricata}}")
	s := startSite(t, options)
	f.add("eve.json", event("a")[20:]+`{"event_type":"stats"}`+"\ndamaged\n"+event("a"))
	want := "a=1 a=1"
	s.awaitTold("", want)

	t.Log("renamed, while its writer goes on for a moment")
	rotate("eve.json", "eve.json.8")
	f.add("eve.json.8", event("b"))
	f.add("eve.json", event("c"))
	want += " b=1 c=1"
	s.awaitTold("", want)

	t.Log("renamed twice while the gateway is down, and then copied and emptied")
	check(t, s.Close())
	f.add("eve.json", event("d"))
	rotate("eve.json", "eve.json.7")
	f.add("eve.json", strings.TrimSpace(event("e")))
	rotate("eve.json", "eve.json-20260131")
	f.add("eve.json", event("f"))
	s.start(options)
	want += " d=1 e=1 f=1"
	s.awaitTold("", want)
	check(t, s.Close())
	f.add("eve.json", event("g"))
	f.write("copy", f.read("eve.json"))
	rotate("copy", "eve.json.6")
	check(t, os.Truncate(f.path("eve.json"), 0))
	f.add("eve.json", event("h")+event("i")+event("j"))
	stale := f.read("gateway-state/ids.input.json")
	s.start(options)
	want += " g=1 h=1 i=1 j=1"
	s.awaitTold("", want)
	if gaps := s.metric("input_gaps_total", "ids"); gaps != "0" || strings.Count(f.read("gateway-state/ids.rejected.jsonl"), "\n") != 1 {
		t.Errorf("%s gaps, and set aside %s", gaps, f.read("gateway-state/ids.rejected.jsonl"))
	}

	t.Log("a crash before the place was saved repeats nothing")
	check(t, s.Close())
	f.write("gateway-state/ids.input.json", stale)
	f.add("eve.json", event("k"))
	s.start(options)
	want += " k=1"
	s.awaitTold("", want)

	t.Log("emptied with no copy")
	check(t, s.Close())
	f.write("eve.json", event("l"))
	s.start(options)
	s.awaitTold("", want+" l=1")
	s.awaitMetric("input_gaps_total", "ids", "1")
}

func TestALogThatGrowsBetweenItsCopyingAndEmptyingIsNotRepeated(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.add("eve.json", event("a"))
	s := startSite(t, f.options("inputs: {follow: {name: ids, file: eve.json, from: beginning, preset: suricata}}"))
	s.awaitTold("", "a=1")
	f.write("eve.json.1", f.read("eve.json"))
	f.add("eve.json", event("b"))
	s.awaitTold("", "a=1 b=1")
	check(t, os.Truncate(f.path("eve.json"), 0))
	f.add("eve.json", event("c"))
	await(t, true, func() bool { return strings.HasSuffix(s.told(""), "c=1") })
	if got := s.told(""); got != "a=1 b=1 c=1" {
		t.Error(got)
	}
}

func TestOnlyWholeLinesOfALogArePublished(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	f.add("app.log", "\ufefffirst\n"+strings.Repeat("x", 4<<20)+"rest of a line\n"+strings.Repeat("\x00", 4<<20-2)+"after a hole\n")
	f.add("wide.log", "\xff\xfea\x00\n\x00")
	const rows = `from: beginning, plain_text: true, jq: '{subtype: .line}', service: s, type: ContextChange, value: v`
	s := startSite(t, f.options(`inputs: {follow: [{name: log, file: app.log, `+rows+`}, {name: wide, file: wide.log, `+rows+`}]}`))
	await(t, true, func() bool { return s.metric("input_failures_total", "wide") != "0" })
	s.awaitTold("", "first=v after a hole=v")
	s.awaitMetric("input_set_aside_total", "log", "1")
}

func TestAnInputSetsAsideOnlyWhatThePolicyRefuses(t *testing.T) {
	t.Parallel()
	f := newFolder(t)
	s := startSite(t, f.options(`inputs: {follow: {name: log, file: app.log, plain_text: true, jq: '{subtype: .line}', service: s, type: ContextChange, value: v}}`))
	s.applyPolicy("version: 1\nchannels: {pub: {open: true, publish: {allow: \"e.subtype != 'c'\"}}}")
	f.add("app.log", "a\r\nb\n\nc\nd\ne\n")
	s.awaitTold("", "a=v b=v d=v e=v")
	s.awaitMetric("input_set_aside_total", "log", "1")
}

func TestSyslogIsKeptWhileTheClusterIsDown(t *testing.T) {
	t.Parallel()
	f, certificate := newFolder(t), rig.NewCertificate(t)
	packets, stream, barred := testkit.FreeAddress(t), testkit.FreeAddress(t), testkit.FreeAddress(t)
	options := f.options(fmt.Sprintf(`inputs:
  syslog:
  - {name: udp, listen: "udp://%s"}
  - {name: tls, listen: "tls://%s", cert_file: %q, key_file: %q, ca_file: %[3]q, allow: 127.0.0.1}
  - {name: barred, listen: "tcp://%[5]s", allow: [192.0.2.0/24]}`, packets, stream, certificate.CertFile, certificate.KeyFile, barred))
	s := startSite(t, options)
	s.cluster.StopRefresher()
	s.cluster.Crash(1)
	s.cluster.Crash(2)
	sender := func(connection net.Conn, err error) net.Conn {
		check(t, err)
		t.Cleanup(func() { connection.Close() })
		return connection
	}
	for _, stranger := range []net.Conn{sender(net.Dial("tcp", barred)), sender(tls.Dial("tcp", stream, certificate.Client))} {
		fmt.Fprint(stranger, "<13>1 - stranger app - - - let in\n")
		if _, err := stranger.Read(make([]byte, 1)); err == nil {
			t.Error("a stranger was answered")
		}
	}
	known := certificate.Client.Clone()
	known.Certificates = certificate.Server.Certificates
	const counted = "<34>1 2026-01-31T10:00:00.5+01:00 fw sshd 77 ID47 [a@1 b=\"c\"] two\nlines"
	fmt.Fprintf(sender(tls.Dial("tcp", stream, known)), "%d %s<13>Jan 31 10:00:01 fw cron[9]: done\r\n404 not found\n", len(counted), counted)
	fmt.Fprint(sender(net.Dial("udp", packets)), "<13>Jan  1 10:00:02 switch link: down\n")
	await(t, 4, func() int {
		return strings.Count(f.read("gateway-state/tls.spool")+f.read("gateway-state/udp.spool"), "\n")
	})
	check(t, s.Close())
	s.cluster.Restart(1)
	s.cluster.Restart(2)
	s.start(options)
	s.awaitTold("service=fw", "sshd=two\nlines cron=done")
	s.awaitTold("service=switch", "link=down")
	s.awaitTold("service=127.0.0.1", "=404 not found")
	if got := s.history("service=fw")[0]; got.Occurred.Hour() != 9 || got.Attributes["severity"].String() != "2" || len(s.history("")) != 4 {
		t.Errorf("%+v", s.history(""))
	}
}

func TestSyslogMissesNothingAsItsSpoolTurnsOver(t *testing.T) {
	t.Parallel()
	f, address := newFolder(t), testkit.FreeAddress(t)
	s := startSite(t, f.options(fmt.Sprintf(`inputs: {syslog: {name: in, listen: "tcp://%s", jq: '{service: .host, subtype: .app, value: 1}', type: ContextChange}}`, address)))
	connection, err := net.Dial("tcp", address)
	check(t, err)
	defer connection.Close()
	var want []string
	for i := range 250 {
		fmt.Fprintf(connection, "<13>1 - host %d - - - %s\n", i, strings.Repeat("x", 60<<10))
		want = append(want, fmt.Sprint(i, "=1"))
	}
	s.awaitTold("", strings.Join(want, " "))
	files, err := os.ReadDir(f.path("gateway-state"))
	check(t, err)
	if spooled := strings.Count(fmt.Sprint(files), "in.spool"); spooled != 1 || s.metric("input_gaps_total", "in") != "0" {
		t.Error(files)
	}
}

func TestMosquittoKeepsWhatArrivesWhileTheGatewayIsDown(t *testing.T) {
	t.Parallel()
	m, f := rig.StartMosquitto(t), newFolder(t)
	f.write("password", rig.MQTTPassword)
	options := f.options(fmt.Sprintf(`inputs:
  mqtt: {name: sensors, url: %q, ca_file: %q, username: %s, password_file: password, topics: 'doors/#', envelope: true,
    jq: '{service: "doors", subtype: .topic, value: (.payload.level? // .payload)}', type: ContextChange}`, m.URL, m.Certificate.CertFile, rig.MQTTUser))
	m.Publish("-t", "doors/retained", "-r", "-m", "open")
	s := startSite(t, options)
	s.awaitTold("", "doors/retained=open")
	s.awaitMetric("input_lag_seconds", "sensors", "0")
	check(t, s.Close())
	m.Publish("-t", "doors/a", "-m", `{"level":2}`)
	m.Publish("-t", "doors/a", "-m", `{"level":2}`)
	s.start(options)
	s.awaitMetric("input_up", "sensors", "1")
	m.Publish("-t", "doors/b", "-m", "shut")
	s.awaitTold("", "doors/retained=open doors/a=2 doors/a=2 doors/b=shut")
}
