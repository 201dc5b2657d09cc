//go:build limits

package limits

import (
	"crypto/rand"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/authority"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestRevocationsInAnAccount(t *testing.T) {
	fleet := testfleet.Start(t)
	revoked, active := fleet.Agent("revoked"), fleet.Agent("active")
	keys := make([]wire.PublicKey, authority.MaxRevocations-1)
	for i := range keys {
		rand.Read(keys[i][:])
	}
	issuer, err := authority.NewIssuer(fleet.Operator.Credentials)
	testfleet.Check(t, err)
	account, err := issuer.Tenant(testfleet.Tenant, append(keys, revoked.Record.Key)...)
	testfleet.Check(t, err)
	testfleet.Check(t, fleet.Admin.Servers().PushAccount(testfleet.Context(t), account.JWT))
	if _, err := queue.Dial(queue.DialOptions{Credentials: revoked.Credentials}); wire.CodeOf(err) != wire.CodeUnauthenticated {
		t.Errorf("the revoked key connects with the error %v, want unauthenticated", err)
	}
	fleet.Dial(active)
}
