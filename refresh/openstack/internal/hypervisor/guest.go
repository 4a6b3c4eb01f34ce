//go:build linux

package hypervisor

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/tocsin/tocsin/internal/wait"
)

// Program is where a guest has tocsin.
const Program = "/usr/local/bin/tocsin"

const (
	installer      = "/usr/local/sbin/tocsin-install"
	credentialsDir = "/run/credentials"
	restartDelay   = 200 * time.Millisecond
	logTailBytes   = 4 << 10
)

// A Guest runs the one service that its user data enables, and starts it again if it ends.
type Guest struct {
	Name string
	// UserData is the cloud-init document, and Unit the text of the service's unit as it was sent.
	UserData, Unit string

	root, condition      string
	command, environment string
	stop                 context.CancelFunc
	running              sync.WaitGroup
	supervised           atomic.Bool
}

// Path says where one of the guest's files really is.
func (g *Guest) Path(inside string) string { return filepath.Join(g.root, inside) }

// Start is like `systemctl start` for a service that is not running: it does nothing if the unit's condition fails.
func (g *Guest) Start() {
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	if _, err := os.Stat(g.condition); g.condition == "" || err == nil {
		g.supervised.Store(true)
		g.running.Go(func() { g.supervise(ctx) })
	}
}

// Stop is like pulling the plug.
func (g *Guest) Stop() {
	g.stop()
	g.running.Wait()
	g.supervised.Store(false)
}

// Running reports whether the service has been started, and not stopped.
func (g *Guest) Running() bool { return g.supervised.Load() }

func boot(server Server, root, binary string) (*Guest, error) {
	text, err := base64.StdEncoding.DecodeString(server.UserData)
	if err != nil {
		return nil, err
	}
	g := &Guest{Name: server.Name, UserData: string(text), root: root}
	replacements := []string{"${CREDENTIALS_DIRECTORY}", g.Path(credentialsDir)}
	for _, dir := range []string{"/etc/tocsin", "/var/lib/tocsin", "/usr/local/bin", credentialsDir} {
		replacements = append(replacements, dir, g.Path(dir))
		if err := os.MkdirAll(g.Path(dir), 0o700); err != nil {
			return nil, err
		}
	}
	relocate := strings.NewReplacer(replacements...)
	if err := errors.Join(os.Symlink(binary, g.Path(Program)), g.applyUserData(relocate)); err != nil {
		return nil, err
	}
	unit := map[string]string{}
	for line := range strings.Lines(relocate.Replace(g.Unit)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		unit[key] = value
	}
	if unit["ExecStart"] == "" {
		return nil, errors.New("the user data enables no service")
	}
	if name, source, ok := strings.Cut(unit["LoadCredential"], ":"); ok {
		if err := os.Link(source, g.Path(credentialsDir+"/"+name)); err != nil {
			return nil, err
		}
	}
	g.command, g.condition, g.environment = unit["ExecStart"], unit["ConditionPathExists"], strings.TrimPrefix(unit["EnvironmentFile"], "-")
	g.Start()
	return g, nil
}

// applyUserData does cloud-init's write_files, notes which unit runcmd enables, and runs the installer as the setup would.
func (g *Guest) applyUserData(relocate *strings.Replacer) error {
	var document struct {
		Files    []struct{ Path, Content string } `yaml:"write_files"`
		Commands [][]string                       `yaml:"runcmd"`
	}
	err := yaml.Unmarshal([]byte(g.UserData), &document)
	for _, file := range document.Files {
		path := g.Path(file.Path)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(relocate.Replace(file.Content)), 0o600))
		if slices.ContainsFunc(document.Commands, func(command []string) bool {
			return slices.Contains(command, "enable") && slices.Contains(command, filepath.Base(path))
		}) {
			g.Unit = file.Content
		}
	}
	setup, unread := os.ReadFile(g.Path("/etc/tocsin/setup"))
	err = errors.Join(err, unread)
	for line := range strings.Lines(string(setup)) {
		if program, arguments, _ := strings.Cut(line, " "); err == nil && strings.Trim(program, "'") == installer {
			err = g.install(arguments)
		}
	}
	return err
}

// install takes the installer's arguments as a shell reads them.
func (g *Guest) install(arguments string) error {
	if !strings.HasPrefix(arguments, "'http://127.0.0.1:") {
		return fmt.Errorf("the URL in %s is not on loopback", arguments)
	}
	command := exec.Command("sh", "-c", `sh "$0" `+arguments, g.Path(installer))
	command.Env = []string{"PATH=" + os.Getenv("PATH")}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// arguments puts in for $FLAGS what the unit's EnvironmentFile, which need not exist, sets it to.
func (g *Guest) arguments() []string {
	environment, _ := os.ReadFile(g.environment)
	return strings.Fields(strings.Replace(g.command, "$FLAGS", strings.TrimPrefix(string(environment), "FLAGS="), 1))
}

func (g *Guest) supervise(ctx context.Context) {
	log, err := os.OpenFile(g.Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return // lastWords tells
	}
	defer log.Close()
	for {
		arguments := g.arguments()
		command := exec.CommandContext(ctx, arguments[0], arguments[1:]...)
		command.Env = []string{}
		command.Stdout, command.Stderr = log, log
		// A broker has a child for gossip, and neither may outlive the test.
		command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
		command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
		fmt.Fprintln(log, "the service ended:", command.Run())
		if !wait.Sleep(ctx, restartDelay) {
			return
		}
	}
}

func (g *Guest) lastWords() []byte {
	log, err := os.ReadFile(g.Path("log"))
	if err != nil {
		return []byte(err.Error())
	}
	return log[max(0, len(log)-logTailBytes):]
}
