package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/internal/textfile"
)

type gatewayFlags struct {
	identity                                     identityFlags
	sealing                                      sealingFlags
	listen, certificate, tlsKey, tokens, outputs string
}

func gatewayCommand() *cobra.Command {
	var f gatewayFlags
	command := &cobra.Command{
		Use:     "gateway",
		GroupID: groupAlerts,
		Short:   "Serve the web console, HTTP and gRPC, and connect feeds and destinations",
		Long: `Serve the web console, HTTP and gRPC on one port. With --config it also publishes what its inputs read
(a polled URL or file, a log, syslog, MQTT), and sends alerts to webhooks, MQTT, e-mail, syslog, workers and other clusters.

The gateway signs for its callers with its key, and hands them only verified notifications.
Without a key it can only read open channels. Beyond loopback it needs TLS and tokens.`,
		Example: `  tocsin gateway
  tocsin gateway --listen 0.0.0.0:8470 --tls-cert cert.pem --tls-key key.pem --tokens tokens.txt --config gateway.yaml`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.run(command) },
	}
	flags := command.Flags()
	flags.StringVar(&f.listen, "listen", gateway.DefaultAddress, "the `address` to serve on")
	flags.StringVar(&f.certificate, "tls-cert", "", "serve TLS with the certificate chain in this PEM `file`")
	flags.StringVar(&f.tlsKey, "tls-key", "", "the PEM `file` of that certificate's key")
	flags.StringVar(&f.tokens, "tokens", "", "require a token from this `file`, whose lines are a secret and then read, publish or both")
	flags.StringVar(&f.outputs, "config", "", "a YAML `file` of inputs and outputs")
	flags.StringVar(&f.outputs, "outputs", "", "another name for --config `file`")
	command.MarkFlagsMutuallyExclusive("config", "outputs")
	command.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	f.sealing.bindPublisher(command)
	f.identity.bind(command)
	command.AddCommand(setAsideCommand(), &cobra.Command{
		Use:   "recipe slack|ntfy|splunk|email",
		Short: "Print a shipped jq program that makes an output's body",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return printProgram(command, gateway.Recipe, args[0])
		},
	})
	return command
}

// memoryTarget makes Go collect garbage early, so that under a flood the gateway holds little more than it must.
const memoryTarget = 350 << 20

func (f *gatewayFlags) run(command *cobra.Command) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	options.Logger = slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil))
	if f.identity.box, options.Opener, err = f.sealing.both(command); err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(memoryTarget))
	}
	defer collectSeldom()()
	connection, err := f.identity.connect(false)
	if err != nil {
		return err
	}
	defer connection.Close()
	running, err := gateway.Start(command.Context(), connection, options)
	if err != nil {
		return err
	}
	fmt.Fprintln(command.OutOrStdout(), "ready", running.URL())
	if _, err := connection.Status(command.Context()); err != nil && command.Context().Err() == nil {
		options.Logger.Warn("the cluster does not answer yet", "error", err)
	}
	select {
	case <-command.Context().Done():
	case err = <-running.Failed():
	}
	return errors.Join(err, running.Close())
}

func (f *gatewayFlags) options() (options gateway.Options, err error) {
	if f.outputs != "" {
		if options, err = gateway.LoadOutputs(f.outputs); err != nil {
			return options, err
		}
	}
	options.Listen = f.listen
	if f.certificate != "" {
		pair, err := textfile.LoadKeyPair(f.certificate, f.tlsKey)
		if err != nil {
			return options, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		options.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	}
	if f.tokens != "" {
		text, err := textfile.Read(f.tokens, 1<<20)
		if err != nil {
			return options, err
		}
		if options.Tokens, err = gateway.ParseTokens(string(text)); err != nil {
			return options, fmt.Errorf("%s: %w", f.tokens, err)
		}
	}
	return options, nil
}
