package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
)

// A figure is one number of a workload's result.
type figure struct {
	title, workload string
	of              func(result) float64
}

var (
	rateFigure    = figure{"Acknowledged and delivered a second", "throughput", func(r result) float64 { return r.Rate }}
	alertsFigure  = figure{"Alerts a second, with a filtered subscriber", "alerts", func(r result) float64 { return r.Rate }}
	memoryFigure  = figure{"Peak proportional set size, MiB", "throughput", func(r result) float64 { return r.ServerPSS }}
	latencyFigure = figure{"Publish to delivery, median, ms", "latency", func(r result) float64 { return r.DeliveryDelay.P50 }}
	gapFigure     = figure{"Longest gap when the leader is killed, ms", "failover", func(r result) float64 { return r.LongestGap }}
)

// A ratio sets one of Tocsin's trials against another trial.
type ratio struct {
	figure
	ours, theirs, goal string
}

var ratios = []ratio{
	{rateFigure, "Tocsin", "NATS, fsync", "at least 2"},
	{alertsFigure, "Tocsin", "NATS, fsync", "none"},
	{latencyFigure, "Tocsin", "NATS, fsync", "at most 3"},
	{gapFigure, "Tocsin", "RabbitMQ", "at most 0.5"},
	{memoryFigure, "Tocsin", "NATS, fsync", "at most 0.7"},
	{rateFigure, "Tocsin, a signature each", "CometBFT", "at least 2"},
	{rateFigure, "Tocsin, a liar", "Tocsin", "at least 0.7"},
	{rateFigure, "Tocsin, refreshing", "Tocsin", "at least 0.7"},
}

// values ascend, and are empty for a trial that was not run.
func (o outcomes) values(f figure, name string) (values []float64) {
	for _, r := range o[trial{name: name, workload: f.workload}.key()] {
		values = append(values, f.of(r))
	}
	slices.Sort(values)
	return values
}

func (o outcomes) names(workload string) (names []string) {
	for _, t := range trials {
		if t.workload == workload && len(o[t.key()]) > 0 {
			names = append(names, t.name)
		}
	}
	return names
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// rounded keeps three digits, which is more than one run agrees with the next on.
func rounded(x float64) string {
	x, _ = strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(x, 'f', -1, 64)
}

func (o outcomes) printTables(w io.Writer) {
	for _, f := range []figure{rateFigure, alertsFigure, memoryFigure, latencyFigure, gapFigure} {
		if len(o.names(f.workload)) == 0 {
			continue
		}
		fmt.Fprintf(w, "| %s | Median | Least | Most |\n|---|---|---|---|\n", f.title)
		for _, name := range o.names(f.workload) {
			values := o.values(f, name)
			fmt.Fprintf(w, "| %s | %s | %s | %s |\n", name, rounded(median(values)), rounded(values[0]), rounded(slices.Max(values)))
		}
		fmt.Fprintln(w)
	}
	o.printCurves(w)
	fmt.Fprint(w, "| Figure | Of | To | Ratio | Goal |\n|---|---|---|---|---|\n")
	for _, r := range ratios {
		if ours, theirs := o.values(r.figure, r.ours), o.values(r.figure, r.theirs); len(ours) > 0 && len(theirs) > 0 {
			fmt.Fprintf(w, "| %s | %s | %s | %.2f | %s |\n", r.title, r.ours, r.theirs, median(ours)/median(theirs), r.goal)
		}
	}
}
