package guard_test

import (
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestCheck_SnapshotsNeedAProviderThatHasThem(t *testing.T) {
	t.Parallel()
	from := wire.ExecutionRequest{Op: wire.OpRun, Snapshot: "a"}
	for name, c := range map[string]struct {
		request   wire.ExecutionRequest
		snapshots bool
		scope     wire.ScopeMode
		want      time.Duration // zero for a refusal
	}{
		"a run from one":        {from, true, wire.PerCall, time.Minute},
		"with no support":       {from, false, wire.PerSession, 0},
		"a mount with none":     {wire.ExecutionRequest{Op: wire.OpFork, Snapshot: "a", Mounts: []wire.Mount{{}}}, true, wire.PerSession, 0},
		"a snapshot":            {wire.ExecutionRequest{Op: wire.OpSnapshot}, true, wire.PerSession, wire.SnapshotTimeout},
		"one with a timeout":    {wire.ExecutionRequest{Op: wire.OpSnapshot, Timeout: 1000}, true, wire.PerSession, time.Second},
		"one of a passing call": {wire.ExecutionRequest{Op: wire.OpSnapshot}, true, wire.PerCall, 0},
	} {
		profile := &wire.Profile{
			Scope: c.scope, Policy: wire.Policy{Timeout: wire.MillisOf(time.Minute)},
			Capabilities: wire.Capabilities{Operations: wire.SandboxOps(), Snapshots: c.snapshots},
		}
		verdict := guard.Check(&c.request, profile, guard.Chain{})
		if verdict.Timeout != c.want || !verdict.Allowed && verdict.Refusal.Code != wire.CodeCapabilityUnsupported {
			t.Errorf("%s: got %v and %v, want %v", name, verdict.Timeout, verdict.Refusal, c.want)
		}
	}
}
