package client_test

import (
	"log"
	"os"
	"slices"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/sim/testbed"
)

// An exampleRun stands in for the testing.T that an example lacks.
type exampleRun struct{ cleanups []func() }

func (r *exampleRun) Helper()           {}
func (r *exampleRun) Cleanup(do func()) { r.cleanups = append(r.cleanups, do) }
func (r *exampleRun) Error(args ...any) { log.Panic(args...) }
func (r *exampleRun) Fatal(args ...any) { log.Panic(args...) }

func (r *exampleRun) TempDir() string {
	dir, err := os.MkdirTemp("", "tocsin-example")
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func (r *exampleRun) stop() {
	for _, do := range slices.Backward(r.cleanups) {
		do()
	}
}

func devCluster() (clusterFile, keyFile string, stop func()) {
	run := new(exampleRun)
	cluster := testbed.Start(run, testbed.Options{})
	return cluster.FilePath, cluster.PublisherKeyPath, run.stop
}

func devClient() (c *client.Client, file *signing.Cluster, stop func()) {
	run := new(exampleRun)
	cluster := testbed.Start(run, testbed.Options{})
	return cluster.Client(cluster.PublisherKey), cluster.File, run.stop
}
