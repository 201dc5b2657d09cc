package operator

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestNextKey_IsNeverARevokedOne_UntilTheAccountIsFull(t *testing.T) {
	t.Parallel()
	root, err := authority.New(authority.NewSecret())
	testfleet.Check(t, err)
	revoked := wire.KeyRecord{Role: wire.RoleWorker, Name: "gpu", Revoked: true}
	first, err := nextKey(root, revoked, nil)
	testfleet.Check(t, err)
	revoked.Key = first.Public()
	members := make([]queue.Key, authority.MaxKeys)
	for i := range members {
		members[i].KeyRecord = &revoked
	}
	if second, err := nextKey(root, revoked, members[1:]); err != nil || second.Public() == first.Public() {
		t.Errorf("the last key that fits has the error %v, or is the revoked one", err)
	}
	if _, err := nextKey(root, revoked, members); err == nil || !strings.Contains(err.Error(), "is full") {
		t.Errorf("one key more has the error %v, want a full account", err)
	}
}
