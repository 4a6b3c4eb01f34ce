package gateway

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tocsin/tocsin/client"
)

const (
	outputsVersion  = 1
	maxSettingBytes = 1 << 20
)

type outputsFile struct {
	Version  int               `yaml:"version"`
	State    string            `yaml:"state"`
	Webhooks []webhookSettings `yaml:"webhooks"`
	MQTT     []mqttSettings    `yaml:"mqtt"`
}

type outputSettings struct {
	Name     string `yaml:"name"`
	URL      string `yaml:"url"`
	CAFile   string `yaml:"ca_file"`
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`

	Channel    string            `yaml:"channel"`
	Service    string            `yaml:"service"`
	Type       string            `yaml:"type"`
	Subtype    string            `yaml:"subtype"`
	Attributes map[string]string `yaml:"attributes"`
	Where      string            `yaml:"where"`
	Publishers []string          `yaml:"publishers"`
	From       string            `yaml:"from"`
}

type webhookSettings struct {
	outputSettings `yaml:",inline"`
	SecretFile     string `yaml:"secret_file"`
}

type mqttSettings struct {
	outputSettings `yaml:",inline"`
	Username       string `yaml:"username"`
	PasswordFile   string `yaml:"password_file"`
	ClientID       string `yaml:"client_id"`
	Prefix         string `yaml:"prefix"`
	Retain         bool   `yaml:"retain"`
}

// LoadOutputs reads a YAML file into the Webhooks, MQTT and StateDir of [Options]. Its paths start from its own folder.
func LoadOutputs(path string) (Options, error) {
	text, err := readSetting(path)
	if err != nil {
		return Options{}, err
	}
	options, err := folder(filepath.Dir(path)).parseOutputs(text)
	if err != nil {
		return Options{}, fmt.Errorf("%s: %w", path, err)
	}
	return options, nil
}

func readSetting(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSettingBytes+1))
	if len(text) > maxSettingBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, maxSettingBytes)
	}
	return text, err
}

// A folder is where relative paths start.
type folder string

func (f folder) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(string(f), name)
}

func (f folder) parseOutputs(text []byte) (Options, error) {
	var file outputsFile
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		return Options{}, err
	}
	var extra any
	if err := decoder.Decode(&extra); extra != nil || err != nil && !errors.Is(err, io.EOF) {
		return Options{}, errors.New("there is more than one YAML document")
	}
	if file.Version != outputsVersion {
		return Options{}, fmt.Errorf("the file must say \"version: %d\"", outputsVersion)
	}
	options := Options{StateDir: f.path(cmp.Or(file.State, "gateway-state"))}
	for _, s := range file.Webhooks {
		webhook, errs := Webhook{Name: s.Name, URL: s.URL}, [4]error{}
		webhook.Query, errs[0] = s.query()
		webhook.TLS, errs[1] = f.tls(s.outputSettings)
		if webhook.Secret, errs[2] = f.secret(s.SecretFile); s.SecretFile == "" {
			errs[3] = errors.New("secret_file is required")
		}
		if err := errors.Join(errs[:]...); err != nil {
			return Options{}, fmt.Errorf("webhook %q: %w", s.Name, err)
		}
		options.Webhooks = append(options.Webhooks, webhook)
	}
	for _, s := range file.MQTT {
		bridge, errs := MQTT{Name: s.Name, URL: s.URL, Username: s.Username, ClientID: s.ClientID, Prefix: s.Prefix, Retain: s.Retain}, [3]error{}
		bridge.Query, errs[0] = s.query()
		bridge.TLS, errs[1] = f.tls(s.outputSettings)
		bridge.Password, errs[2] = f.secret(s.PasswordFile)
		if err := errors.Join(errs[:]...); err != nil {
			return Options{}, fmt.Errorf("mqtt %q: %w", s.Name, err)
		}
		options.MQTT = append(options.MQTT, bridge)
	}
	return options, nil
}

func (s outputSettings) query() (client.Query, error) {
	query := client.Query{
		Channel: s.Channel, Service: s.Service, Type: s.Type, Subtype: s.Subtype,
		Where: s.Where, Publishers: s.Publishers, Attributes: map[string]client.Value{},
	}
	for name, text := range s.Attributes {
		query.Attributes[name] = client.Text(text)
	}
	err := place(&query, s.From, "")
	return query, err
}

func (f folder) secret(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	text, err := readSetting(f.path(name))
	return strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n"), err
}

func (f folder) tls(s outputSettings) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CAFile != "" {
		text, err := readSetting(f.path(s.CAFile))
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no PEM certificate", s.CAFile)
		}
	}
	if s.CertFile != "" || s.KeyFile != "" {
		pair, err := tls.LoadX509KeyPair(f.path(s.CertFile), f.path(s.KeyFile))
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
