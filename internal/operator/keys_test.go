package operator_test

import (
	"strconv"
	"sync"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/operator"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func wantShutOut(t *testing.T, m testfleet.Member) {
	t.Helper()
	conn, err := queue.Dial(queue.DialOptions{Credentials: m.Credentials})
	if err == nil {
		conn.Close()
	}
	if wire.CodeOf(err) != wire.CodeUnauthenticated {
		t.Errorf("the revoked key of %s connects with the error %v, want unauthenticated", m.Record.Name, err)
	}
}

func TestRevoke_ManyAtOnceAllHold(t *testing.T) {
	t.Parallel()
	fleet, ctx := testfleet.Start(t), testfleet.Context(t)
	admin, err := operator.Connect(ctx, fleet.Operator.Path, nil)
	testfleet.Check(t, err)
	defer admin.Close()
	var agents []testfleet.Member
	for i := range 8 {
		agents = append(agents, fleet.Agent("a"+strconv.Itoa(i)))
	}
	var all sync.WaitGroup
	for _, agent := range agents {
		all.Go(func() {
			if err := admin.Keys().Revoke(ctx, []queue.Key{{KeyRecord: agent.Record}}); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for _, agent := range agents {
		wantShutOut(t, agent)
	}
}
