package gateway

import (
	"crypto/tls"
	"encoding/base64"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/tocsin/tocsin/client/fileinput"
	"github.com/tocsin/tocsin/internal/testkit"
)

// These tests call the checks alone, so that a broken one opens no socket.

func TestBeyondLoopbackNeedsBothTLSAndTokens(t *testing.T) {
	tokens := []Token{{Secret: "0123456789abcdef", Read: true}}
	for address, loopback := range map[string]bool{"": true, ":80": true, "127.0.0.2:80": true, "[::1]:80": true, "0.0.0.0:80": false, "[::]:80": false, "192.0.2.1:80": false} {
		for i, options := range []Options{{}, {Tokens: tokens}, {TLS: new(tls.Config)}, {TLS: new(tls.Config), Tokens: tokens}} {
			options.Listen = address
			if got, err := listenAddress(options); (err == nil) != (loopback || i == 3) || err == nil && got.IP.IsLoopback() != loopback {
				t.Errorf("%q with options %d: %v, %v", address, i, got, err)
			}
		}
	}
}

func TestOutputsRefuseWeakSettings(t *testing.T) {
	secret := base64.StdEncoding.EncodeToString(make([]byte, 24))
	for want, weak := range map[string]output{
		"https://": Webhook{URL: "http://pager.invalid/", Secret: secret}.output(),
		"24 bytes": Webhook{URL: "https://pager.invalid/", Secret: secret[4:]}.output(),
		"only TLS": MQTT{URL: "mqtt://127.0.0.1"}.output(),
		"prefix":   MQTT{URL: "mqtts://127.0.0.1", Prefix: "a/#"}.output(),
	} {
		if _, err := weak.destination(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", weak, err)
		}
	}
	for text, want := range map[string]string{
		"": "empty", "version: 2": "version", "version: 1\nmqtt:\n- servcie: a": "outputs.yaml:3:3: an MQTT output has no key", "version: 1\n---\nmqtt: []": "a second YAML document",
		"version: 1\nwebhooks: [{name: a, url: 'https://a.invalid'}]": "secret_file", "version: 1\nmqtt: [{name: a, url: b, from: soon}]": "soon",
		"version: 1\nmqtt: [{name: a, url: b, key_file: k}]":                                  "give both",
		"version: 1\nwebhooks: {name: a, url: 'https://a.invalid', recipe: ntfy}":             "$topic: give it under variables",
		"version: 1\nwebhooks: {name: a, url: 'https://a.invalid', recipe: slack, body: .}":   "either body or recipe",
		"version: 1\nwebhooks: {name: a, url: 'https://a.invalid', headers: {X: \"a\\nb\"}}":  "one line",
		"version: 1\nwebhooks: {name: a, url: 'https://a.invalid', headers: {Webhook-Id: a}}": "itself",
		"version: 1\nsyslog: {name: a, url: 'tcp://siem.invalid'}":                            "in clear",
		"version: 1\nemail: {name: a, url: 'smtp://m.invalid', sender: a@b, to: 'a@b, c@d'}":  "one address",
		"version: 1\ninputs: {syslog: {name: a, listen: 'udp://192.0.2.1:514'}}":              "who may send",
		"version: 1\ninputs: {poll: {name: a, url: 'http://feed.invalid', every: 1d}}":        "https://",
		"version: 1\ninputs: {poll: {name: a, every: 1d}}":                                    "url or file",
		"version: 1\ninputs:\n follow: {name: a, file: b, preset: snort}":                     "outputs.yaml:3:37: there is no preset",
	} {
		if _, err := parseSettings("outputs.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestOpenAPIListsExactlyTheRoutes(t *testing.T) {
	var document struct{ Paths map[string]map[string]any }
	testkit.Check(t, yaml.Unmarshal(openAPI, &document))
	var documented, served []string
	for path, methods := range document.Paths {
		for method := range methods {
			documented = append(documented, strings.ToUpper(method)+" "+path)
		}
	}
	source, err := os.ReadFile("routes.go")
	testkit.Check(t, err)
	for _, match := range regexp.MustCompile(`"((?:GET|POST) /[^"]*)"`).FindAllSubmatch(source, -1) {
		// The console's own routes are no part of the API.
		if !strings.Contains(string(match[1]), "/v1/console/") {
			served = append(served, string(match[1]))
		}
	}
	slices.Sort(documented)
	slices.Sort(served)
	if len(served) == 0 || !slices.Equal(documented, served) {
		t.Fatalf("documented %q, served %q", documented, served)
	}
}

func FuzzDecodeNotifications(f *testing.F) {
	f.Add([]byte(`[{"service":"a","type":"b","value":{"c":[1]},"attributes":{"d":true}}]`))
	f.Add([]byte("{\"service\":\"a\"}\n{}"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if _, err := decodeNotifications(body, fileinput.JSON); err == nil {
			if _, err := decodeNotifications(append(body, "\n]"...), fileinput.JSON); err == nil {
				t.Fatal("stray text was ignored")
			}
		}
	})
}
