package reactor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/internal/webhook"
	"github.com/tocsin/tocsin/client/reactor/internal/decide"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	firstRetry = time.Second
	lastRetry  = time.Minute
	// maxOutputBytes is how much of a failing command's last output is kept.
	maxOutputBytes = 1024
)

// startLanes needs the lock.
func (r *Reactor) startLanes() {
	for _, job := range r.record.Jobs {
		if !r.working[job.Lane] {
			r.working[job.Lane] = true
			r.tasks.Go(func() { r.work(job) })
		}
	}
}

// work does the first job of a lane. Storing its end starts the next.
func (r *Reactor) work(job decide.Job) {
	failure := r.persist(job)
	_ = r.change(func() error { // If it fails the reactor has ended, and the next one repeats the job.
		if failure != nil {
			r.setAside(job, failure)
		}
		r.record.Jobs = slices.DeleteFunc(r.record.Jobs, func(other decide.Job) bool { return other.Event.Key == job.Event.Key })
		delete(r.working, job.Lane)
		return nil
	})
}

// persist returns the last error of a job that has used up its attempts. A cluster that is down uses none.
func (r *Reactor) persist(job decide.Job) error {
	for failures, pause := 0, firstRetry; ; pause = min(2*pause, lastRetry) {
		err := r.attempt(job)
		if err == nil || r.running.Err() != nil {
			return err
		}
		if !errors.Is(err, client.ErrUnavailable) && !errors.Is(err, client.ErrUnknown) {
			if failures++; failures >= job.Action.Attempts {
				return err
			}
		}
		r.options.Logger.Warn("an action failed; will try again", "rule", job.Event.Rule, "action", job.Event.Action, "key", job.Event.Key, "error", err)
		refusal := new(webhook.Refusal)
		errors.As(err, &refusal)
		if !wait.Sleep(r.running, max(pause, refusal.RetryAfter)) {
			return err
		}
	}
}

func (r *Reactor) attempt(job decide.Job) error {
	ctx, cancel := context.WithTimeoutCause(r.running, job.Action.Timeout, fmt.Errorf("it took longer than %v", job.Action.Timeout))
	defer cancel()
	if job.Action.Notify != nil {
		_, err := r.client.Publish(ctx, *job.Action.Notify)
		return err
	}
	body, err := json.Marshal(job.Event)
	if err != nil {
		return err
	}
	if job.Action.Command != nil {
		return r.runCommand(ctx, job, append(body, '\n'))
	}
	secret, err := job.Action.Secret()
	if err != nil {
		return err
	}
	return webhook.Post(ctx, r.http, job.Action.Webhook, secret, job.Event.Key, body)
}

// runCommand passes what publishers wrote on standard input alone. The environment holds only the reactor's own
// words and the rules file's, so even a careless script cannot be made to run an alert.
func (r *Reactor) runCommand(ctx context.Context, job decide.Job, input []byte) error {
	command := exec.CommandContext(ctx, job.Action.Command[0], job.Action.Command[1:]...)
	var output tail
	command.Dir, command.Stdin, command.Stdout, command.Stderr = r.file.Dir, bytes.NewReader(input), &output, &output
	command.Env = append(os.Environ(),
		"TOCSIN_IDEMPOTENCY_KEY="+job.Event.Key, "TOCSIN_CAUSE="+job.Event.Cause, "TOCSIN_RULE="+job.Event.Rule,
		"TOCSIN_COMPONENT="+job.Event.Alert.Service, "TOCSIN_PLAN="+job.Event.Plan.Name)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	err := command.Run()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // It succeeded, and left a daemon behind that holds its output open.
		return nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	if said := bytes.TrimSpace(output); len(said) > 0 {
		return fmt.Errorf("%w: %s", err, said)
	}
	return err
}

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(text []byte) (int, error) {
	all := append(*t, text...)
	*t = all[max(0, len(all)-maxOutputBytes):]
	return len(text), nil
}
