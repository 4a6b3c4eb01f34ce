package settings

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/internal/testkit"
)

const service = `version: 1
name: queue
members: 3
dir: journal
user_data: start.sh
healthy: [./hooks, healthy]
join: [true]
leave: [true]
schedule: {interval: 5m}
cloud:
  sites:
  - {name: a, slots: [1, 2], hosts: {addresses: [a, b, c], known_hosts: start.sh}}
  - {name: b, slots: [3], command: {run: [./driver]}}
`

func TestServiceFiles(t *testing.T) {
	dir := t.TempDir()
	for _, change := range [][3]string{
		{"\n", "\r\n", ""},
		{"version: 1\n", "", `"version" and`},
		{"queue", "My Queue", `"name" needs`},
		{"members: 3", "members: 2", "from 3 to 15"},
		{"members: 3", "members: 4", "no site has slot 4"},
		{"dir:", "strategy: first\ndir:", "boot-first or delete-first"},
		{"interval:", "spares: 2, interval:", "one at a time"},
		{"dir:", "start: serve\ndir:", "exactly one of the settings"},
		{"dir:", "announce: {key: k}\ndir:", `needs "cluster" and "key"`},
		{"join: [true]", "join: ./hooks join", "line 7: expected a list"},
		{"leave: [true]\n", "", "are required"},
		{"command: {run: [./driver]}", "local: {}", "runs only brokers"},
		{"slots: [3], ", "", `site 2 needs "slots"`},
		{"[a, b, c]", "[a]", "site a: hosts: 2 slots need"},
	} {
		for name, text := range map[string]string{"start.sh": "#!/bin/sh\r\nserve\r\n", "s.yaml": strings.ReplaceAll(service, change[0], change[1])} {
			testkit.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		file, err := LoadService(filepath.Join(dir, "s.yaml"))
		if err == nil {
			config, failure := file.Open()
			if err = failure; config.UserData != "#!/bin/sh\nserve\n" || config.HookDir != dir || config.Dir != filepath.Join(dir, "journal") {
				t.Errorf("%+v", config)
			}
		}
		if (err == nil) != (change[2] == "") || err != nil && !strings.Contains(err.Error(), change[2]) {
			t.Errorf("with %q: %v", change[1], err)
		}
	}
}

func TestEveryServiceSettingIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/renew.md")
	testkit.Check(t, err)
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Service]()) {
		if name := field.Tag.Get("yaml"); !strings.Contains(string(page), "`"+name) {
			t.Errorf("the manual does not mention %s", name)
		}
	}
}
