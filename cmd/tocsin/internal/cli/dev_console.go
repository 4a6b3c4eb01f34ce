package cli

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
)

// serveConsole runs a gateway with the publisher's key. It connects to no broker until it is first
// called, and the cluster is useful without it, so a failure is only reported.
func (f *devFlags) serveConsole(command *cobra.Command) (stop func()) {
	identity := identityFlags{clusterPath: filepath.Join(f.Dir, setup.ClusterFile), keyPath: filepath.Join(f.Dir, setup.PublisherFile)}
	connection, err := identity.connect(true)
	if err == nil {
		var console *gateway.Gateway
		if console, err = gateway.Start(command.Context(), connection, gateway.Options{Listen: f.Address(setup.DevConsolePort)}); err == nil {
			fmt.Fprintln(command.OutOrStdout(), "console:", console.URL())
			return func() { _, _ = console.Close(), connection.Close() }
		}
		_ = connection.Close()
	}
	fmt.Fprintln(command.ErrOrStderr(), "there is no console:", err)
	return func() {}
}
