package signing

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func found() (*Root, *Cluster, *Credentials) {
	root := must(NewRoot(time.Now()))
	cluster := must(root.Cluster([]string{"192.0.2.1:1", "192.0.2.2:1", "192.0.2.3:1", "broker.example:1"}))
	return root, cluster, must(root.Delegate(Terms{Serial: 2, Generation: 1, Issued: time.Now(), Expires: time.Now().Add(time.Hour)}))
}

func written(t *testing.T, text []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	return must(path, os.WriteFile(path, text, 0o600))
}

func TestSecretsArePrivateAndNeverOverwritten(t *testing.T) {
	root, cluster, credentials := found()
	key, dir := GenerateKey(), t.TempDir()
	for name, save := range map[string]func(string) error{"root": root.Save, "credentials": credentials.Save, "key": key.Save} {
		path := filepath.Join(dir, name)
		if err := save(path); err != nil {
			t.Fatal(err)
		}
		if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
			t.Errorf("the %s file is %v", name, mode)
		}
		if err := GenerateKey().Save(path); !errors.Is(err, fs.ErrExist) {
			t.Errorf("saving over the %s: %v", name, err)
		}
	}
	if must(LoadKey(filepath.Join(dir, "key"))).Public() != key.Public() ||
		!reflect.DeepEqual(must(must(LoadRoot(filepath.Join(dir, "root"))).Cluster(cluster.Slots)), cluster) ||
		must(cluster.LoadCredentials(filepath.Join(dir, "credentials"))).Key.Public() != credentials.Key.Public() {
		t.Error("a file does not give back what was saved")
	}
	_, other, _ := found()
	if _, err := other.LoadCredentials(filepath.Join(dir, "credentials")); !errors.Is(err, ErrInvalid) {
		t.Errorf("another cluster's credentials: %v", err)
	}
	if shown := fmt.Sprint(key); shown != "private key of "+key.Public().String() {
		t.Errorf("a log would show %s", shown)
	}
}

func TestFilesSurviveEditors(t *testing.T) {
	_, cluster, _ := found()
	key := GenerateKey()
	for name, edit := range map[string]func([]byte) []byte{
		"CRLF": func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")) },
		"BOM":  func(text []byte) []byte { return append([]byte("\uFEFF"), text...) },
		"UTF-16": func(text []byte) []byte {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(text))
		},
		"no end": bytes.TrimSpace,
	} {
		if got, err := LoadCluster(written(t, edit(must(cluster.Encode())))); err != nil || !reflect.DeepEqual(got, cluster) {
			t.Errorf("a cluster file with %s: %v", name, err)
		}
		if got, err := LoadKey(written(t, edit(must(key.MarshalText())))); err != nil || got.Public() != key.Public() {
			t.Errorf("a key with %s: %v", name, err)
		}
	}
}

func TestBadFilesNameTheirFault(t *testing.T) {
	_, cluster, credentials := found()
	good := string(must(cluster.Encode()))
	for text, want := range map[string]string{
		"": "not a tocsin-cluster file",
		strings.Replace(good, "tocsin-cluster", "tocsin-root", 1):   `its format is "tocsin-root"`,
		strings.Replace(good, `"version": 1`, `"version": 2`, 1):    "version 2",
		strings.Replace(good, `"version": 1`, `"version": 1,`, 1):   "line 3",
		strings.Replace(good, `"root_key": "`, `"root_key": "0`, 1): "64 hexadecimal digits",
		strings.Replace(good, `"root_key"`, `"root"`, 1):            `"root_key" are required`,
		strings.Replace(good, "BEGIN", "START", 1):                  "no PEM certificate",
		strings.Replace(good, `"192.0.2.1:1",`, "", 1):              "4 or 7 slots, not 3",
		strings.Replace(good, "192.0.2.2:1", "192.0.2.2", 1):        "slot 2",
		strings.Replace(good, "192.0.2.2:1", "192.0.2.1:1", 1):      "slots 1 and 2",
		strings.Repeat(" ", maxFileBytes) + good:                    "larger than the limit",
	} {
		path := written(t, []byte(text))
		if _, err := LoadCluster(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v in place of %q", err, want)
		}
	}
	for text, want := range map[string]string{
		GenerateKey().Public().String():                 "not a private key",
		string(must(marshalPEMKey(credentials.ca.key))): "not an Ed25519 private key",
	} {
		if _, err := LoadKey(written(t, []byte(text))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v in place of %q", err, want)
		}
	}
}

func TestBrokerCertificatesChainToTheClusterAndEndWithTheDelegation(t *testing.T) {
	_, cluster, credentials := found()
	for address, host := range map[string]string{"192.0.2.1:1": "192.0.2.1", "broker.example:1": "broker.example"} {
		chain := must(credentials.IssueCertificate(credentials.ca.key.Public(), address, time.Now(), time.Now().AddDate(1, 0, 0)))
		leaf, intermediates := must(x509.ParseCertificate(chain[0])), x509.NewCertPool()
		intermediates.AddCert(must(x509.ParseCertificate(chain[1])))
		for name, valid := range map[string]bool{host: true, ServerName: true, "other.example": false} {
			if _, err := leaf.Verify(x509.VerifyOptions{Roots: cluster.CertPool(), Intermediates: intermediates, DNSName: name}); (err == nil) != valid {
				t.Errorf("%s as %s: %v", address, name, err)
			}
		}
		if leaf.NotAfter.After(credentials.Delegation.Expires) {
			t.Errorf("the certificate lasts until %v", leaf.NotAfter)
		}
	}
}

func FuzzFiles(f *testing.F) {
	_, cluster, _ := found()
	f.Add(must(cluster.Encode()))
	f.Add(must(GenerateKey().MarshalText()))
	f.Fuzz(func(t *testing.T, text []byte) {
		if parsed, err := ParseCluster(text); err == nil && !reflect.DeepEqual(must(ParseCluster(must(parsed.Encode()))), parsed) {
			t.Errorf("%q does not survive saving", text)
		}
		if key := new(PrivateKey); key.UnmarshalText(text) == nil && !key.Public().verify(key.sign(labelRequest), labelRequest) {
			t.Errorf("%q is read as a key that cannot sign", text)
		}
	})
}
