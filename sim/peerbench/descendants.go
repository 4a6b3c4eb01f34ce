package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// adoptDescendants makes every process that the servers have started count as a server.
// names gives the names of those that failover may kill.
func (c *cluster) adoptDescendants(names map[int]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < len(c.procs); i++ {
		parent := c.procs[i]
		parent.sample()
		if name, ok := names[parent.pid]; ok {
			parent.name = name
		}
		for _, pid := range children(parent) {
			if !slices.ContainsFunc(c.procs, func(p *process) bool { return p.pid == pid }) {
				child := &process{name: "child" + strconv.Itoa(pid), pid: pid, exited: make(chan struct{})}
				go child.awaitExit()
				c.procs = append(c.procs, child)
			}
		}
	}
}

func children(parent *process) (pids []int) {
	if !parent.running() {
		return nil
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent.pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// awaitExit polls, since only a parent can wait for a process.
func (p *process) awaitExit() {
	defer close(p.exited)
	for {
		if _, err := readUsage(p.pid); err != nil {
			return
		}
		time.Sleep(250 * time.Millisecond)
	}
}
