// Package hook runs an operator's program, which may hang, flood its output or repeat a secret.
package hook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/internal/textfile"
)

const (
	// MaxOutput bounds what a program may write to standard output.
	MaxOutput = 1 << 20
	// keptErrors is how much of standard error is searched for secrets, and quotedErrors how much of that is quoted.
	keptErrors   = 256 << 10
	quotedErrors = 300
)

// A Call is one run of a program.
type Call struct {
	Command []string
	// Dir is the working folder, and where a relative path to the program starts.
	Dir string
	// Env is added to this process's environment.
	Env   []string
	Input io.Reader
	Limit time.Duration
	// Secrets are blanked in errors.
	Secrets []string
}

// Run returns the program's standard output. If it fails, the error quotes the end of its standard error.
//
// The program and its children are killed when it fails, when the time is up, when ctx ends, and when this process dies.
func (c Call) Run(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.Limit, fmt.Errorf("it took longer than %v", c.Limit))
	defer cancel()
	group, release, err := newGroup()
	if err != nil {
		return nil, err
	}
	defer release()

	output, complaint := &tail{limit: MaxOutput}, &tail{limit: keptErrors}
	command := exec.CommandContext(ctx, c.Command[0], c.Command[1:]...)
	command.Dir, command.Stdin, command.Stdout, command.Stderr = c.Dir, c.Input, output, complaint
	command.Env = append(command.Environ(), c.Env...)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	command.Cancel = func() error { return syscall.Kill(-group, syscall.SIGKILL) }
	// A program that succeeds may leave a daemon behind that holds its output open.
	command.WaitDelay = 5 * time.Second
	switch err = command.Run(); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		if output.written > MaxOutput {
			return nil, fmt.Errorf("it printed more than %d bytes", MaxOutput)
		}
		return textfile.Decode(output.kept), nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	// A program that fails on every try would otherwise pile up children. They may be dead already.
	_ = command.Cancel()
	if said := c.Quote(complaint.kept); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return nil, err
}

var jsonEscapes = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\t", `\t`)

// Quote makes the end of a program's words fit for a log.
func (c Call) Quote(words []byte) string {
	text := string(bytes.TrimSpace(words))
	for _, secret := range c.Secrets {
		// Line by line, since a program that repeats a secret may indent it or escape its line ends.
		for line := range strings.Lines(secret) {
			if line = strings.TrimSpace(line); len(line) > 3 {
				text = strings.NewReplacer(line, "[secret]", jsonEscapes.Replace(line), "[secret]").Replace(text)
			}
		}
	}
	return display.Printable(text[max(0, len(text)-quotedErrors):])
}

// newGroup starts a process group whose leader kills it if this process dies, which closes the leader's input.
func newGroup() (id int, release func(), err error) {
	input, held, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer input.Close()
	leader := exec.Command("/bin/sh", "-c", "read line; kill -9 0")
	leader.Stdin, leader.SysProcAttr = input, &syscall.SysProcAttr{Setpgid: true}
	if err := leader.Start(); err != nil {
		return 0, nil, errors.Join(err, held.Close())
	}
	return leader.Process.Pid, func() {
		// Killing it is the only way that it ends here, so neither call has anything to report.
		_ = leader.Process.Kill()
		_ = leader.Wait()
		held.Close()
	}, nil
}

// A tail keeps at least the last limit bytes that were written to it.
type tail struct {
	limit, written int
	kept           []byte
}

func (t *tail) Write(text []byte) (int, error) {
	t.written += len(text)
	if t.kept = append(t.kept, text...); len(t.kept) > 2*t.limit {
		t.kept = append(t.kept[:0], t.kept[len(t.kept)-t.limit:]...)
	}
	return len(text), nil
}

// QuoteForShell makes any text one word for a POSIX shell.
func QuoteForShell(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
