package settings

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh"
	"github.com/tocsin/tocsin/refresh/local"
	"github.com/tocsin/tocsin/refresh/schedule"
)

const sample = `version: 1
cluster: cluster.json
credentials: /secrets/refresher.json
dir: journal
metrics_listen: 127.0.0.1:9400
keep_suspects: 2
schedule:
  interval: 5m
  jitter: 0.25
  order: random
  max_age: 2h
  images: [débian, 22.10]
timeouts:
  election: 250ms
cloud:
  local:
    dir: brokers
    port: 7410
`

func load(t *testing.T, dir, text string) (*File, error) {
	t.Helper()
	path := filepath.Join(dir, "refresher.yaml")
	testkit.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path)
}

func TestFileIsReadHoweverItWasSaved(t *testing.T) {
	dir, interval := t.TempDir(), Interval(5*time.Minute)
	want := &File{
		Version: 1, Cluster: filepath.Join(dir, "cluster.json"), Credentials: "/secrets/refresher.json", Dir: filepath.Join(dir, "journal"),
		MetricsListen: "127.0.0.1:9400", KeepSuspects: 2, Timeouts: refresh.Timeouts{Election: 250 * time.Millisecond},
		Schedule: Schedule{Interval: &interval, Jitter: 0.25, Order: schedule.Random, MaxAge: 2 * time.Hour, Images: []string{"débian", "22.10"}},
		Cloud:    Cloud{Local: &local.Config{Dir: filepath.Join(dir, "brokers"), Port: 7410}},
	}
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + sample)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"plain": sample, "Windows": "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n"), "UTF-16": string(wide), "markers": "---\n" + sample + "---\n",
	} {
		if got, err := load(t, dir, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v (%v)", name, got, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, mistake := range [][3]string{
		{sample, "", "the file is empty"},
		{"version: 1", "", `"version" is required`},
		{"version: 1", "version: 2\nnovelty: true", "version 2 of the format"},
		{"  interval: 5m\n", "", `"schedule.interval" is required`},
		{"5m", "300", `line 8: an interval is a duration`},
		{"5m", "-5m", `line 8: an interval is a duration`},
		{"2h", "7200", "line 11: `7200` is not a duration"},
		{"7410", `"7410"`, "line 18: `7410` is not a number, or is in quotes"},
		{"max_age", "maxage", `line 11: there is no setting "maxage" here`},
		{"[débian, 22.10]", "debian", "line 12: expected a list"},
		{"dir: journal", "dir: journal\ndir: other", `"dir" already defined`},
		{"127.0.0.1:9400", "9400", `"metrics_listen" must be a host and a port`},
		{"cloud:", "cloud:\n  openstack: {}", "exactly one of"},
		{"7410\n", "7410\n---\n---\nkeep_suspects: 9\n", "a second YAML document"},
		{"7410\n", "7410\n#" + strings.Repeat(" ", maxBytes), "larger than the limit"},
	} {
		if _, err := load(t, t.TempDir(), strings.Replace(sample, mistake[0], mistake[1], 1)); err == nil || !strings.Contains(err.Error(), mistake[2]) {
			t.Errorf("with %.40q: %v", mistake[1], err)
		}
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/refresher.md")
	testkit.Check(t, err)
	var check func(prefix string, section reflect.Type)
	check = func(prefix string, section reflect.Type) {
		for _, field := range reflect.VisibleFields(section) {
			name := prefix + field.Tag.Get("yaml")
			switch {
			case name == "cloud.local":
				check(name+".", field.Type.Elem())
			case field.Type.Kind() == reflect.Struct:
				check(name+".", field.Type)
			case !strings.HasSuffix(name, "-") && !strings.Contains(string(page), "| `"+name+"` |"):
				t.Errorf("the manual has no row for %s", name)
			}
		}
	}
	check("", reflect.TypeFor[File]())
}
