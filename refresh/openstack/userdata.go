package openstack

import (
	_ "embed"
	"encoding/base64"
	"fmt"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/refresh/hook"
	"github.com/tocsin/tocsin/refresh/cloud"
)

// maxUserData is what fits in Nova's 65,535 bytes of base64.
const maxUserData = 49_149

var (
	//go:embed guest/tocsin-node.service
	nodeUnit string
	//go:embed guest/tocsin-setup.service
	setupUnit string
	//go:embed guest/tocsin-install
	installScript string
)

type cloudConfig struct {
	SSHPasswords bool        `yaml:"ssh_pwauth"`
	Files        []guestFile `yaml:"write_files"`
	Commands     [][]string  `yaml:"runcmd"`
}

type guestFile struct {
	Path        string `yaml:"path"`
	Permissions string `yaml:"permissions"`
	Content     string `yaml:"content"`
}

// userDataFor encodes another service's user data itself, as gophercloud would pass on any that looks like base64.
func (c *Cloud) userDataFor(spec cloud.Spec, port *ports.Port) ([]byte, error) {
	if spec.UserData == "" {
		return c.userData(spec.Broker, port)
	} else if len(spec.UserData) > maxUserData {
		return nil, fmt.Errorf("the user data has %d bytes, and Nova takes %d", len(spec.UserData), maxUserData)
	}
	return base64.StdEncoding.AppendEncode(nil, []byte(spec.UserData)), nil
}

// userData returns the cloud-init document that starts the broker on a server with that port.
func (c *Cloud) userData(broker *peerapi.BrokerConfig, port *ports.Port) ([]byte, error) {
	broker = proto.CloneOf(broker)
	// Neutron translates the floating IP to the port's own address.
	broker.PublicListen, broker.PeerListen = hostPort(port, c.config.PublicPort), hostPort(port, c.config.PeerPort)
	if c.config.MetricsPort != 0 {
		broker.MetricsListen = hostPort(port, c.config.MetricsPort)
	}
	brokerJSON, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(broker)
	if err != nil {
		return nil, err
	}
	const installer = "/usr/local/sbin/tocsin-install"
	var setup string
	if c.config.BinaryURL != "" {
		setup = fmt.Sprintf("%s %s %s /usr/local/bin/tocsin\n", installer, hook.QuoteForShell(c.config.BinaryURL), c.config.BinarySHA256)
	}
	document := cloudConfig{
		Files: []guestFile{
			{"/etc/tocsin/broker.json", "0600", string(brokerJSON)},
			{"/etc/tocsin/setup", "0644", setup},
			{"/etc/systemd/system/tocsin-node.service", "0644", nodeUnit},
			{"/etc/systemd/system/tocsin-setup.service", "0644", setupUnit},
			{installer, "0755", installScript},
		},
		Commands: [][]string{{"systemctl", "enable", "--now", "--no-block", "tocsin-node.service"}},
	}
	body, err := yaml.Marshal(document)
	if err != nil {
		return nil, err
	}
	// The first line also keeps gophercloud from taking the text for base64.
	text := append([]byte("#cloud-config\n"), body...)
	if len(text) > maxUserData {
		return nil, fmt.Errorf("the user data has %d bytes, and Nova takes %d", len(text), maxUserData)
	}
	return text, nil
}
