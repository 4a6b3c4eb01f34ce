package gateway_test

import (
	"errors"
	"fmt"
	stdmaps "maps"
	"os"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/seal"
	"github.com/tocsin/tocsin/sim/testbed"
)

func federationTo(far *testbed.Cluster, more string) string {
	return fmt.Sprintf("federation: {name: far, cluster_file: %q, cluster_key_file: %q, cluster_channel: pub%s}", far.FilePath, far.PublisherKeyPath, more)
}

func applyPolicy(t *testing.T, cluster *testbed.Cluster, text string) {
	t.Helper()
	_, err := cluster.Client(cluster.AdminKey).Administer(t.Context(), &api.Command{Action: &api.Command_ApplyPolicy{ApplyPolicy: text}})
	check(t, err)
}

func TestFederationCrossesOnceInBothDirections(t *testing.T) {
	t.Parallel()
	northCluster, southCluster := testbed.Start(t, testbed.Options{}), testbed.Start(t, testbed.Options{})
	f := newFolder(t)
	north := startSiteOn(t, northCluster, f.options(federationTo(southCluster, "")))
	south := startSiteOn(t, southCluster, newFolder(t).options(federationTo(northCluster, "")))
	tagged := threat("maps", "n1", 1)
	tagged.ID, tagged.Attributes = "first", map[string]client.Value{"tags": client.List("a", "\"b\"\u2028")}
	north.publish(tagged)
	south.awaitTold("", "n1=1")
	south.publish(threat("maps", "s1", 1))
	north.awaitTold("", "n1=1 s1=1")

	// With its place and its subscription lost, the output sends everything again.
	check(t, north.Close())
	check(t, north.client.Unsubscribe(t.Context(), "federation:far"))
	check(t, os.RemoveAll(f.path("gateway-state")))
	north.start(f.options(federationTo(southCluster, ", from: beginning")))
	north.publish(threat("maps", "n2", 1))
	south.awaitTold("", "n1=1 s1=1 n2=1")

	// A changed filter goes on from the same place.
	check(t, north.Close())
	north.publish(threat("maps", "low", 0), threat("maps", "n3", 1))
	north.start(f.options(federationTo(southCluster, ", where: e.value > 0")))
	south.awaitTold("", "n1=1 s1=1 n2=1 n3=1")

	crossed, verifier := south.history("")[0].Notification, client.NewVerifier(northCluster.File)
	receipt, err := verifier.VerifyOrigin(crossed)
	if check(t, err); receipt.Publisher != "publisher" || receipt.Notification.ID != "first" || !stdmaps.Equal(receipt.Notification.Attributes, tagged.Attributes) {
		t.Errorf("%+v", receipt)
	}
	applyPolicy(t, northCluster, "version: 1\nchannels: {pub: {open: true}}")
	refused, _ := north.client.Publish(t.Context(), tagged)
	refusal, err := refused.Receipt()
	check(t, err)
	for want, forge := range map[string]func(*client.Notification){
		"content":  func(n *client.Notification) { n.Value = client.Number(0) },
		"signed":   func(n *client.Notification) { n.Attributes["tlp"] = client.Text("clear") },
		"repeat":   func(n *client.Notification) { n.ID = "again" },
		"no proof": func(n *client.Notification) { delete(n.Attributes, "origin_proof") },
		"origin": func(n *client.Notification) {
			n.Attributes[client.OriginCluster] = client.Text(southCluster.File.ID.String())
		},
		"did not accept": func(n *client.Notification) {
			*n, err = client.Forward(client.Delivery{Notification: tagged, Time: refusal.Time}, northCluster.File.ID, refusal)
			check(t, err)
		},
	} {
		forged := crossed
		forged.Attributes = stdmaps.Clone(crossed.Attributes)
		forge(&forged)
		if _, err := verifier.VerifyOrigin(forged); !errors.Is(err, signing.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestFederationSetsAsideWhatIsRefusedOrAltered(t *testing.T) {
	t.Parallel()
	origin, farCluster := testbed.Start(t, testbed.Options{}), testbed.Start(t, testbed.Options{})
	applyPolicy(t, origin, `{version: 1, channels: {pub: {publish: {allow: "true"},
  read: {subscribe: "true", replay: "true", transform: {when: "e.subtype == 'altered'", set: {value: "0.5"}}}}}}`)
	applyPolicy(t, farCluster, `{version: 1, channels: {pub: {open: true, publish: {allow: "e.subtype != 'unwanted'"}}}}`)
	f, far := newFolder(t), startSiteOn(t, farCluster, gateway.Options{})
	near := startSiteOn(t, origin, f.options(federationTo(farCluster, "")))
	near.publish(threat("maps", "a", 1), threat("maps", "unwanted", 1), threat("maps", "altered", 1), threat("maps", "b", 1))
	far.awaitTold("", "a=1 b=1")
	entries := f.setAside()
	if len(entries) != 2 || !strings.Contains(entries[0].Reason, "not_permitted") || !strings.Contains(entries[1].Reason, "unproven") {
		t.Fatalf("%+v", entries)
	}
	check(t, near.Close())
	applyPolicy(t, farCluster, `{version: 1, channels: {pub: {open: true, publish: {allow: "true"}}}}`)
	near.start(f.options(federationTo(farCluster, ", unproven: true")))
	check(t, gateway.Resend(f.path("gateway-state"), "far", []client.Cursor{entries[0].Delivery.Cursor, entries[1].Delivery.Cursor}))
	far.awaitTold("", "a=1 b=1 unwanted=1 altered=0.5")
	_, err := client.NewVerifier(origin.File).VerifyOrigin(far.history("subtype=unwanted")[0].Notification)
	check(t, err)
}

func TestWhatIsSealedCrossesSealedThoughTheGatewayCouldOpenIt(t *testing.T) {
	t.Parallel()
	key, err := seal.GenerateKey()
	check(t, err)
	box, err := seal.New(seal.Config{Key: key, Recipients: []string{key.Recipient()}})
	check(t, err)
	origin, far := testbed.Start(t, testbed.Options{}), startSite(t, gateway.Options{})
	options := newFolder(t).options(federationTo(far.cluster, ""))
	options.Opener = box
	sealer, err := startSiteOn(t, origin, options).client.Derive(func(options *client.Options) { options.Seal = box })
	check(t, err)
	defer sealer.Close()
	_, err = sealer.Publish(t.Context(), client.Notification{Service: "maps", Type: client.ContextChange, Subtype: "a", Value: client.Text("secret"), ID: "first"})
	check(t, err)
	far.awaitTold("", "a=sealed")
	_, err = client.NewVerifier(origin.File).VerifyOrigin(far.history("")[0].Notification)
	check(t, err)
	startSiteOn(t, far.cluster, gateway.Options{Opener: box}).awaitTold("", "a=secret")
}
