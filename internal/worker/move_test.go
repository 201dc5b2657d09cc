package worker_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestMove_AFailureAfterTheStopLeavesTheSessionOnItsNode(t *testing.T) {
	t.Parallel()
	var captures atomic.Int32
	r := newRig(t, "", &puppet{snapshots: true, capturing: func(context.Context) error {
		if captures.Add(1) > 1 {
			return errors.New("the store is down")
		}
		return nil
	}})
	r.do(client.Command("a"))
	r.join("")
	testfleet.Check(t, r.fleet.Admin.Nodes().OrderMove(testfleet.Context(t), r.node))
	testfleet.Await(t, "the move to fail", func() bool { return strings.Contains(r.log.String(), "the store is down") })
	result := r.do(client.Command("b"))
	if result.Worker != r.node || len(result.Notices) != 1 || result.Notices[0].Code != wire.NoticeSandboxRestarted {
		t.Errorf("the next job ran on %s with the notices %v, want it on %s and told of the stop", result.Worker, result.Notices, r.node)
	}
	r.wantCalls("open", "run a", "capture", "stop", "capture", "open", "run b")
}
