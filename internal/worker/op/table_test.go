package op

import (
	"maps"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestTable_HasARowForEachOperation(t *testing.T) {
	t.Parallel()
	if rows := slices.Sorted(maps.Keys(table)); !slices.Equal(rows, wire.Ops()) {
		t.Errorf("the worker has rows for %q, and the wire has %q", rows, wire.Ops())
	}
}

func TestTable_AgreesWithTheWire(t *testing.T) {
	t.Parallel()
	for op, row := range table {
		if op.IsQuery() != (row.query != nil) {
			t.Errorf("%s is a query on one side only", op)
		}
		if row.query == nil && row.traits.Sandbox != schedule.NoSandbox && !op.NeedsProfile() {
			t.Errorf("%s reaches a sandbox, and the guard does not judge it", op)
		}
		if op.Controls() != (row.traits.Order == schedule.WithTarget) {
			t.Errorf("%s has a target on one side only", op)
		}
	}
}
