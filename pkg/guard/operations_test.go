package guard_test

import (
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An operation that is new, or unknown, is refused until a profile offers it.
func TestCheck_AnEmptyProfileAllowsOnlyWhatStopsOrListsWork(t *testing.T) {
	t.Parallel()
	unguarded := []wire.Op{wire.OpCancel, wire.OpDestroy, wire.OpJobs, wire.OpSessions, wire.OpExtensions, wire.OpSnapshots, wire.OpRemoveSnapshot}
	for _, op := range append(wire.Ops(), "unknown") {
		verdict := guard.Check(&wire.ExecutionRequest{Op: op}, &wire.Profile{}, guard.Chain{})
		if want := slices.Contains(unguarded, op); verdict.Allowed != want {
			t.Errorf("%s: allowed = %v, want %v", op, verdict.Allowed, want)
		}
	}
}
