package authority

import (
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSafeGenerationPassesOverOneThatWasMadeUp(t *testing.T) {
	var members []queue.Key
	for _, generation := range []int{1, 2, 1 << 40} {
		members = append(members, queue.Key{KeyRecord: &wire.KeyRecord{Role: wire.RoleWorker, Revoked: true, SecretGeneration: generation}})
	}
	if got := SafeGeneration(members); got != 3 {
		t.Errorf("got generation %d, want 3", got)
	}
}
