package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	compareRounds   = flag.Int("compare", 0, "run every trial this many times, in turn, and print the medians and ratios")
	compareOnly     = flag.String("only", "", "with -compare: a regular expression for the names of the trials to run")
	comparePlot     = flag.String("plot", "", "with -compare: write a chart to this SVG file")
	compareCurves   = flag.String("curves", "", "with -compare: plot delay against offered load in this SVG file")
	comparePrograms = flag.String("programs", "", "with -compare: a folder that keeps tocsin and its variants between runs; those that are missing are built")
)

// A trial is one command line of this program.
type trial struct {
	name, system, workload string
	// program is the package under cmd/tocsin that stands for tocsin.
	program   string
	args, env []string
}

// briefly is for trials that no ratio rests on.
const briefly = "-duration=4s"

// stepwise gives each offered rate a second and a half.
const stepwise = "-duration=9s"

// untuned has dev start its brokers as they run on servers of their own.
var untuned = []string{"GOMAXPROCS=" + strconv.Itoa(runtime.GOMAXPROCS(0))}

var trials = []trial{
	{name: "Tocsin", system: "tocsin", workload: "throughput"},
	{name: "NATS, fsync", system: "nats-fsync", workload: "throughput"},
	{name: "NATS, no fsync", system: "nats", workload: "throughput"},
	{name: "CometBFT", system: "cometbft", workload: "throughput"},
	{name: "Tocsin, untuned", system: "tocsin", workload: "throughput", env: untuned},
	{name: "Tocsin, a signature each", system: "tocsin", workload: "throughput", args: []string{"-tocsin-publishers", "256"}},
	{name: "Tocsin, a liar", system: "tocsin", workload: "throughput", program: "internal/liar", env: []string{"LIAR_SLOT=2", "LIAR_WITH=tamper"}},
	{name: "Tocsin, refreshing", system: "tocsin", workload: "throughput", args: []string{"-tocsin-refresh", "10s", "-duration", "30s"}},
	{name: "Tocsin, 7 brokers", system: "tocsin", workload: "throughput", args: []string{"-tocsin-brokers", "7", briefly}},
	{name: "Tocsin, 20 ms apart", system: "tocsin", workload: "throughput", program: "internal/distant", args: []string{briefly}},
	{name: "Tocsin", system: "tocsin", workload: "alerts"},
	{name: "NATS, fsync", system: "nats-fsync", workload: "alerts"},
	{name: "NATS, no fsync", system: "nats", workload: "alerts"},
	{name: "Tocsin", system: "tocsin", workload: "load", args: []string{stepwise}},
	{name: "NATS, fsync", system: "nats-fsync", workload: "load", args: []string{stepwise}},
	{name: "NATS, no fsync", system: "nats", workload: "load", args: []string{stepwise}},
	{name: "Tocsin", system: "tocsin", workload: "latency"},
	{name: "NATS, fsync", system: "nats-fsync", workload: "latency"},
	{name: "NATS, no fsync", system: "nats", workload: "latency"},
	{name: "Tocsin, untuned", system: "tocsin", workload: "latency", env: untuned},
	{name: "Tocsin, 7 brokers", system: "tocsin", workload: "latency", args: []string{"-tocsin-brokers", "7", briefly}},
	{name: "Tocsin, 20 ms apart", system: "tocsin", workload: "latency", program: "internal/distant", args: []string{briefly}},
	{name: "Tocsin", system: "tocsin", workload: "failover"},
	{name: "RabbitMQ", system: "rabbitmq", workload: "failover"},
}

func (t trial) key() string { return t.workload + ": " + t.name }

// outcomes holds the results of each trial, by its key.
type outcomes map[string][]result

// compare goes round the trials, so that a change in the machine's mood touches all alike.
func compare(ctx context.Context) error {
	only, err := regexp.Compile(*compareOnly)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(trials), func(t trial) bool { return !only.MatchString(t.key()) })
	if len(chosen) == 0 {
		return errors.New(`-only matches no trial: their names are like "latency: NATS, fsync"`)
	}
	programs, err := filepath.Abs(*comparePrograms)
	if *comparePrograms == "" {
		programs, err = os.MkdirTemp("", "peerbench")
		defer os.RemoveAll(programs)
	}
	if err != nil {
		return err
	}
	all := outcomes{}
	// What was measured before a failure is still shown.
	err = all.gather(ctx, chosen, programs)
	all.printTables(os.Stdout)
	if *comparePlot != "" {
		err = errors.Join(err, all.plot(*comparePlot))
	}
	if *compareCurves != "" {
		err = errors.Join(err, all.plotCurves(*compareCurves))
	}
	return err
}

func (o outcomes) gather(ctx context.Context, chosen []trial, programs string) error {
	for round := 1; round <= *compareRounds; round++ {
		for _, t := range chosen {
			began := time.Now()
			r, err := t.run(ctx, programs)
			if err != nil {
				return fmt.Errorf("round %d, %s: %w", round, t.key(), err)
			}
			fmt.Fprintf(os.Stderr, "round %d, %s, took %.0f s: ", round, t.name, time.Since(began).Seconds())
			r.print(os.Stderr)
			o[t.key()] = append(o[t.key()], r)
		}
	}
	return nil
}

func (t trial) run(ctx context.Context, programs string) (r result, err error) {
	args := []string{"-json", "-system", t.system, "-workload", t.workload}
	flag.Visit(func(given *flag.Flag) {
		if given.Name == "duration" || given.Name == "warmup" || given.Name == "dir" || strings.HasPrefix(given.Name, "rabbitmq-") {
			args = append(args, "-"+given.Name+"="+given.Value.String())
		}
	})
	if t.system == "tocsin" {
		program, err := buildTocsin(ctx, t.program, programs)
		if err != nil {
			return r, err
		}
		args = append(args, "-tocsin-bin", program)
	}
	self, err := os.Executable()
	if err != nil {
		return r, err
	}
	command := exec.CommandContext(ctx, self, append(args, t.args...)...)
	// An interrupt lets it stop its servers.
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	command.Env, command.Stderr = append(os.Environ(), t.env...), os.Stderr
	line, err := command.Output()
	if err != nil {
		return r, err
	}
	return r, json.Unmarshal(line, &r)
}

func buildTocsin(ctx context.Context, variant, programs string) (string, error) {
	source := strings.TrimSuffix("github.com/tocsin/tocsin/cmd/tocsin/"+variant, "/")
	program := filepath.Join(programs, filepath.Base(source))
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", program, source)
	// A release is a static binary.
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", source, err, output)
	}
	return program, nil
}
