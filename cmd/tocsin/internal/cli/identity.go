package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/seal"
)

// identityFlags are the --cluster and --key of every client command.
type identityFlags struct {
	clusterPath, keyPath string
	// box is set by the commands that seal or open.
	box *seal.Box
}

func (f *identityFlags) bind(command *cobra.Command) {
	command.PersistentFlags().StringVar(&f.clusterPath, "cluster", "", "the public cluster `file` (default $TOCSIN_CLUSTER)")
	command.PersistentFlags().StringVar(&f.keyPath, "key", "", "the private key `file` to sign with (default $TOCSIN_KEY)")
}

func (f *identityFlags) cluster() (*signing.Cluster, error) {
	path := cmp.Or(f.clusterPath, os.Getenv("TOCSIN_CLUSTER"))
	if path == "" {
		return nil, usagef("name the cluster file with --cluster or TOCSIN_CLUSTER")
	}
	return signing.LoadCluster(path)
}

// optionalKey returns nil if no key was named.
func (f *identityFlags) optionalKey() (*signing.PrivateKey, error) {
	path := cmp.Or(f.keyPath, os.Getenv("TOCSIN_KEY"))
	if path == "" {
		return nil, nil
	}
	return signing.LoadKey(path)
}

func (f *identityFlags) key() (*signing.PrivateKey, error) {
	key, err := f.optionalKey()
	if key == nil && err == nil {
		return nil, usagef("name a key file with --key or TOCSIN_KEY")
	}
	return key, err
}
