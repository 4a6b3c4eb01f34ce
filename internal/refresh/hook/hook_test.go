package hook

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
)

func shell(script string) Call {
	return Call{Command: []string{"sh", "-c", script}, Limit: time.Minute}
}

func TestFailuresAreNamed(t *testing.T) {
	for script, want := range map[string]string{
		`echo no quota >&2; exit 3`:                      "exit status 3: no quota",
		`head -c 1048577 /dev/zero`:                      "more than 1048576 bytes",
		`printf 'a\033[2Jb' >&2; false`:                  `a\x1b[2Jb`,
		`echo "key=hunter2 and  second line" >&2; false`: "key=[secret] and  [secret]",
	} {
		call := shell(script)
		call.Secrets = []string{"hunter2\nsecond line\n"}
		if _, err := call.Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", script, err)
		}
	}
	call := shell("sleep 600")
	call.Limit = 10 * time.Millisecond
	if _, err := call.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "longer than 10ms") {
		t.Error(err)
	}
}

func TestAByteOrderMarkIsNoPartOfTheAnswer(t *testing.T) {
	if output, err := shell(`printf '\357\273\277{}'`).Run(t.Context()); string(output) != "{}" {
		t.Errorf("%q, %v", output, err)
	}
}

// hang has a grandchild hold a named pipe open, so the reader sees the end only once that has died.
const hang = `sleep 600 >"$PIPE" & wait`

func awaitDeath(t *testing.T, start func(pipe string), end func()) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	testkit.Check(t, syscall.Mkfifo(pipe, 0o600))
	start(pipe)
	reader, err := os.Open(pipe)
	testkit.Check(t, err)
	defer reader.Close()
	end()
	_ = reader.SetDeadline(time.Now().Add(2 * time.Minute)) // Not every system has deadlines on pipes.
	if _, err := io.ReadAll(reader); err != nil {
		t.Fatalf("the program's child lives on: %v", err)
	}
}

func TestChildrenEndWithTheCall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	awaitDeath(t, func(pipe string) {
		call := shell(hang)
		call.Env, call.Limit = []string{"PIPE=" + pipe}, time.Hour
		go call.Run(ctx) //nolint:errcheck // It is cancelled.
	}, cancel)
}

func TestChildrenEndWithAProgramThatFails(t *testing.T) {
	awaitDeath(t, func(pipe string) {
		call := shell(`exec >"$PIPE" 2>&1; sleep 600 & exit 1`)
		call.Env = []string{"PIPE=" + pipe}
		go call.Run(context.Background()) //nolint:errcheck // It fails.
	}, func() {})
}

func TestChildrenEndWithTheCaller(t *testing.T) {
	if os.Getenv("PIPE") != "" {
		_, err := shell(hang).Run(t.Context())
		t.Fatal(err)
	}
	caller := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	awaitDeath(t, func(pipe string) {
		caller.Env = append(os.Environ(), "PIPE="+pipe)
		testkit.Check(t, caller.Start())
	}, func() {
		_ = caller.Process.Kill()
		_ = caller.Wait()
	})
}
