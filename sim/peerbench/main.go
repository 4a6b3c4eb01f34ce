// Command peerbench measures replicated brokers on one Linux machine.
// README.md describes the method.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A system is one broker under test, with one publisher and one subscriber.
type system interface {
	// Start brings up the cluster and both clients, and returns a description
	// of the version and setup. From then on the driver reports every
	// acknowledgement, delivery and client failure to l.
	Start(ctx context.Context, c *cluster, w workload, l *ledger) (string, error)
	// Publish sends message id without waiting for its acknowledgement. Ids
	// count up from 0. Retrying is the driver's job. It may keep body.
	Publish(id uint64, body []byte) error
	// Flush is called once, after the last Publish.
	Flush(ctx context.Context) error
	// Leader returns the index of the server that failover kills.
	Leader(ctx context.Context) (int, error)
	// Close disconnects the clients. It is safe after a failed Start.
	Close()
}

var systems = map[string]func() system{
	"nats":       func() system { return &natsSystem{} },
	"nats-fsync": func() system { return &natsSystem{fsync: true} },
	"rabbitmq":   func() system { return &rabbitSystem{} },
	"cometbft":   func() system { return &cometSystem{} },
	"tocsin":     func() system { return &tocsinSystem{} },
}

const (
	startTimeout = 3 * time.Minute
	drainTimeout = 30 * time.Second
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "peerbench:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		systemName   = flag.String("system", "", "one of: "+names(systems))
		workloadName = flag.String("workload", "", "one of: "+names(workloads))
		duration     = flag.Duration("duration", 10*time.Second, "measured time, after the warm-up")
		dir          = flag.String("dir", os.TempDir(), "parent of the temporary data directory")
		asJSON       = flag.Bool("json", false, "print one line of JSON")
	)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if *compareRounds > 0 {
		return compare(ctx)
	}
	newSystem, ok := systems[*systemName]
	if !ok {
		return fmt.Errorf("-system must be one of: %s", names(systems))
	}
	w, ok := workloads[*workloadName]
	if !ok {
		return fmt.Errorf("-workload must be one of: %s", names(workloads))
	}
	if *duration < time.Millisecond || *warmup < 0 {
		return errors.New("-duration must be at least 1ms, and -warmup cannot be negative")
	}
	if _, carries := newSystem().(alertSystem); w.alerts && !carries {
		return fmt.Errorf("%s has no driver for the workload %s", *systemName, *workloadName)
	}

	ctx, cancel := context.WithTimeout(ctx, startTimeout+*warmup+*duration+2*drainTimeout)
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	c, err := newCluster(*dir, fail)
	if err != nil {
		return err
	}
	s := newSystem()
	defer s.Close()
	defer c.close()
	// Killing the servers also frees a client that is blocked in a write.
	context.AfterFunc(ctx, c.killAll)

	l := newLedger(w, fail)
	var r *result
	setup, err := s.Start(ctx, c, w, l)
	if err == nil {
		r, err = measure(ctx, s, c, w, l, *duration)
	}
	if err != nil {
		c.printLogTails(os.Stderr)
		return cmp.Or(context.Cause(ctx), err)
	}

	r.System, r.Workload, r.Setup = *systemName, *workloadName, setup
	if *asJSON {
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
			return err
		}
	} else {
		r.print(os.Stdout)
	}
	if r.Lost+r.Duplicated+r.Corrupt+r.Unacked > 0 {
		return errors.New("not every message was acknowledged and delivered exactly once")
	}
	return nil
}

func names[V any](m map[string]V) string {
	return strings.Join(slices.Sorted(maps.Keys(m)), ", ")
}

// poll calls f until it succeeds, ctx ends or limit has passed.
func poll(ctx context.Context, limit time.Duration, f func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := f()
		if err == nil || time.Now().After(deadline) || !sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
