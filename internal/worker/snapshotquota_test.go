package worker_test

import (
	"crypto/rand"
	"io"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestStoredBytes_SnapshotsCountAndCanBeRemovedOverTheQuota(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, "", &puppet{}), testfleet.Context(t)
	service := snapshot.New(snapshot.Options{Conn: r.fleet.Admin, SpoolDir: t.TempDir()})
	draft := snapshot.Draft{Owner: snapshot.Owner{Tenant: testfleet.Tenant, Agent: "ada"}, ID: wire.SnapshotID()}
	_, err := service.Create(ctx, draft, func(w providers.LayerWriter) (snapshot.Content, error) {
		layer, err := w.Add(ctx, io.LimitReader(rand.Reader, 2<<20))
		return snapshot.Content{Tree: wire.Tree{Volume: []wire.Layer{layer}}}, err
	})
	testfleet.Check(t, err)
	testfleet.Check(t, r.fleet.Admin.Directory().PutTenant(ctx, queue.Tenant{Name: testfleet.Tenant, Quotas: queue.Quotas{StoredBytes: 1 << 20}}))
	commandGets := func(code wire.Code) func() bool {
		return func() bool {
			_, err := r.client.Do(ctx, client.Command("a"), client.Options{})
			return wire.CodeOf(err) == code
		}
	}
	testfleet.Await(t, "a refusal", commandGets(wire.CodeQuotaExceeded))
	r.want(client.RemoveSnapshot(draft.ID), client.Options{}, wire.StatusCompleted, "")
	testfleet.Await(t, "room", commandGets(""))
}
