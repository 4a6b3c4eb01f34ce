package renew

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tocsin/tocsin/internal/refresh/hook"
	"github.com/tocsin/tocsin/internal/refresh/journal"
	"github.com/tocsin/tocsin/refresh/cloud"
)

// A sight is what this process knows of a server beyond the journal. Its times start afresh after a restart, which only delays.
type sight struct {
	health  health
	problem string
	// since is when it was booted or first seen, and downSince when it was last seen not to be down.
	since, downSince time.Time
	// failures counts those in a row of its present step, which is not tried again before retry.
	failures int
	retry    time.Time
}

func (r *renewer) sight(server *journal.Instance) *sight {
	if r.sights[server.Name] == nil {
		r.sights[server.Name] = &sight{health: unknown, since: time.Now(), downSince: time.Now()}
	}
	return r.sights[server.Name]
}

// look asks the cloud, and then each server that may be part of the service. Health comes last, so that it is fresh for the step that follows.
func (r *renewer) look(ctx context.Context) {
	err := r.inCloud(ctx, "listing servers", func(ctx context.Context) (err error) {
		r.listing, err = r.Cloud.List(ctx)
		return err
	})
	r.listed, r.whole = err == nil, err == nil
	for _, server := range r.listing {
		if server.State == cloud.Unreachable {
			r.whole, r.status.LastError, r.status.LastErrorTime = false, "listing servers: "+server.Problem, time.Now()
		}
	}
	// A call names the healthy peers, so all are made up before any examination changes a member's health.
	var examinations []func()
	for _, server := range r.state.Instances {
		if server.Role != journal.Discarded && !server.Joined.IsZero() {
			s, call := r.sight(server), r.call(r.Healthy, server)
			examinations = append(examinations, func() { s.health, s.problem = r.examine(ctx, call, server.Name) })
		}
	}
	var group sync.WaitGroup
	for _, examination := range examinations {
		group.Go(examination)
	}
	group.Wait()
	// While most are down, the fault is not one member's, and those that recover last are not to blame.
	outage := !r.census().majority()
	for _, s := range r.sights {
		if outage || !s.health.down() {
			s.downSince = time.Now()
		}
	}
}

func (r *renewer) examine(ctx context.Context, call hook.Call, instance string) (health, string) {
	output, err := r.run(call, ctx)
	if err == nil {
		// Only bad news may have more to it: "healthy: false" is no good news.
		word, _, more := strings.Cut(strings.ToLower(strings.TrimSpace(string(output))), ":")
		switch {
		case health(word) == healthy && !more:
			return healthy, ""
		case health(word) == unhealthy:
			return unhealthy, call.Quote(output)
		}
		err = fmt.Errorf(`it must print "healthy" or "unhealthy", not "%s"`, call.Quote(output))
	}
	r.metrics.hookErrors.WithLabelValues("healthy").Inc()
	if r.listed && !slices.ContainsFunc(r.listing, func(s cloud.Server) bool { return s.Instance == instance && s.State == cloud.Running }) {
		return lost, "its server has stopped, or cannot be reached"
	}
	return unknown, "the hook failed: " + err.Error()
}

func hostOf(server *journal.Instance) string {
	host, _, _ := net.SplitHostPort(server.PeerAddress)
	return host
}

// variables tell a hook, or a new server, who is meant and who its healthy peers are.
func (r *renewer) variables(server *journal.Instance) []string {
	var peers []string
	for _, member := range r.withRole(journal.Member) {
		if member != server && r.sight(member).health == healthy {
			peers = append(peers, member.Name+"@"+hostOf(member))
		}
	}
	return []string{"TOCSIN_INSTANCE=" + server.Name, "TOCSIN_SLOT=" + strconv.Itoa(server.Slot), "TOCSIN_PEERS=" + strings.Join(peers, " ")}
}

func (r *renewer) call(command []string, server *journal.Instance) hook.Call {
	return hook.Call{Command: command, Dir: r.HookDir, Limit: r.Timeouts.Hook, Env: append(r.variables(server), "TOCSIN_ADDRESS="+hostOf(server))}
}

func (r *renewer) userData(server *journal.Instance) string {
	if r.UserData != "" {
		return r.UserData
	}
	var script strings.Builder
	script.WriteString("#!/bin/sh\n")
	for _, variable := range r.variables(server) {
		script.WriteString("export " + hook.QuoteForShell(variable) + "\n")
	}
	return script.String() + r.Start + "\n"
}
