package devtest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
)

const doomedVariable = "DEVTEST_DOOMED"

func TestKilledTestBinaryLeavesNoProcessAndSharedNoPorts(t *testing.T) {
	if dir := os.Getenv(doomedVariable); dir != "" {
		c := &Cluster{t: t, Dir: dir, Port: Ports(t)}
		c.startWatchdog()
		member := exec.Command("sleep", "600")
		member.Stdout, member.SysProcAttr = os.Stdout, &syscall.SysProcAttr{Setpgid: true, Pgid: c.group}
		testkit.Check(t, member.Start())
		fmt.Println(c.Port)
		time.Sleep(Patience)
		return
	}
	output, input, err := os.Pipe()
	testkit.Check(t, err)
	defer output.Close()
	doomed := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	doomed.Env, doomed.Stdout = append(os.Environ(), doomedVariable+"="+t.TempDir()), input
	testkit.Check(t, errors.Join(doomed.Start(), input.Close(), output.SetReadDeadline(time.Now().Add(Patience))))
	var taken int
	testkit.Got(fmt.Fscanln(bufio.NewReader(output), &taken))(t)
	if Ports(t) == taken {
		t.Errorf("two processes have the ports from %d", taken)
	}
	_, _ = doomed.Process.Kill(), doomed.Wait()
	// The pipe ends when the last process that holds it has.
	if _, err := io.ReadAll(output); err != nil {
		t.Errorf("a process outlives its test: %v", err)
	}
}
