package wire_test

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestProtocol_OnlyPythonsContextsAreForOlderWorkers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		op       wire.Op
		language string
		want     int
	}{
		{wire.OpCode, "python", wire.Protocol3},
		{wire.OpCode, "node", wire.Protocol10},
		{wire.OpCode, "bash", wire.Protocol10},
		{wire.OpRun, "", wire.Protocol10},
	} {
		r := wire.ExecutionRequest{Op: c.op, Language: c.language, Context: "main"}
		if got := r.Protocol(); got != c.want {
			t.Errorf("%s %s in a context needs protocol %d, want %d", c.op, c.language, got, c.want)
		}
	}
}
