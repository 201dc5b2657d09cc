package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

func TestFullLog_WhatStopsWorkStillPasses(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, binDir, 1)
	cluster.NewWorker().Start(fleetPlainConfig)
	cluster.Yardctl("tenants", "set", "default", "--stored", "64MiB").WantStatus(0) // the log holds 8 MiB
	agent, o := &rawAgent{t: t, client: cluster.Client()}, client.Options{Session: "s"}
	server := agent.start(client.Command("exec sleep 600"), client.Options{Session: "other", Background: true})
	for _, session := range []string{"other", "third"} {
		agent.run(session, "true")
	}
	long := agent.start(client.Command("sleep 600"), o)
	var accepted []*client.Task
	fill := func() {
		t.Helper()
		for size := 500_000; size > 0; {
			task, _, err := agent.client.Start(testfleet.Context(t), client.Command("#"+strings.Repeat("x", size)), o)
			if wire.CodeOf(err) == wire.CodeQuotaExceeded {
				size /= 4
				continue
			}
			check(t, err)
			accepted = append(accepted, task)
		}
	}

	fill()
	cluster.Yardctl("status", "--check").WantStatus(1).WantInStdout("the log of tenant default is full")
	fill()
	check(t, server.Signal(testfleet.Context(t), "TERM"))
	fill()
	rig.Start(t, cluster.Agent(), filepath.Join(binDir, "submit"), "destroy", "other").Wait().WantStatus(0)
	fill()
	cluster.Yardctl("sessions", "destroy", "--session", "third").WantStatus(0)
	fill()
	cluster.Yardctl("tenants", "set", "default", "--running", "10").WantStatus(0)
	check(t, long.Cancel(testfleet.Context(t)))

	for _, task := range accepted {
		agent.wantResult(task, wire.StatusCompleted, "")
	}
	testfleet.Await(t, "the check to pass", func() bool { return cluster.Yardctl("status", "--check").Status == 0 })
}
