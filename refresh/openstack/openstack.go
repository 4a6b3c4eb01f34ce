// Package openstack runs a cluster's brokers as Nova servers, as an ordinary member of a project.
//
// An instance is a Neutron port and a server on it. Both carry the mark "tocsin:CLUSTER-ID"
// from the request that creates them, and whatever lacks the mark is never changed. The package
// keeps no record of its own: each call starts from what the cloud lists, so it may follow a
// call that was cut short at any point.
package openstack

import (
	"context"
	"time"

	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/refresh/cloud"
	"github.com/tocsin/tocsin/signing"
)

// A Cloud is a [cloud.Cloud] on OpenStack.
type Cloud struct {
	config Config
	mark   string
	pace   pace
	login  *login
	// building is full while a server of the server group is being built.
	building chan struct{}
}

var _ cloud.Cloud = (*Cloud)(nil)

// pace holds every wait and deadline.
type pace struct {
	// request bounds one HTTP exchange.
	request time.Duration
	// Polls and retries wait firstWait, then twice as long each time, up to longestWait.
	firstWait, longestWait time.Duration
	// boot and deletion bound those calls, if the caller's context does not end sooner.
	boot, deletion time.Duration
}

var defaultPace = pace{
	request:     time.Minute,
	firstWait:   200 * time.Millisecond,
	longestWait: 2 * time.Second,
	boot:        30 * time.Minute,
	deletion:    5 * time.Minute,
}

// New checks the configuration and reads the credentials. It does not call the
// cloud, so a refresher can start, and change epoch, while the cloud's API is down.
func New(config Config, cluster *signing.Cluster) (*Cloud, error) {
	return newCloud(config, cluster, defaultPace)
}

func newCloud(config Config, cluster *signing.Cluster, pace pace) (*Cloud, error) {
	if err := config.validate(cluster); err != nil {
		return nil, err
	}
	credentials, err := readCredentials(config)
	if err != nil {
		return nil, err
	}
	return &Cloud{config, "tocsin:" + cluster.ID.String(), pace, newLogin(credentials, config.SubnetID, pace), make(chan struct{}, 1)}, nil
}

// wait sleeps before the next poll or retry; round counts from 0.
func (p pace) wait(ctx context.Context, round int) error {
	wait.Sleep(ctx, min(p.firstWait<<min(round, 16), p.longestWait))
	return ctx.Err()
}
