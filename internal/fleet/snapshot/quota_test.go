package snapshot_test

import (
	"errors"
	"testing"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (r *rig) setQuota(bytes int64) {
	r.t.Helper()
	check(r.t, r.Admin.Directory().PutTenant(r.ctx, queue.Tenant{Name: tenant, Quotas: queue.Quotas{StoredBytes: bytes}}))
}

func TestQuota_CountsEachBlobOnceAndARemovalMakesRoomAtOnce(t *testing.T) {
	r := newRig(t)
	r.setQuota(100 << 10)
	one, two := noise("one", 60<<10), noise("two", 60<<10)
	first, same := r.create(alice, "first", options{}, one), r.create(bob, "same", options{}, one)
	peer := r.serviceWith(snapshot.Options{Conn: r.conn, Blobs: r.blobs})
	try := func(text string) error {
		_, err := peer.Create(r.ctx, draft(alice, "second", options{}), r.adding(text))
		return err
	}
	wantError(t, try(noise("huge", 200<<10)), wire.CodeQuotaExceeded, "102400")
	wantError(t, try(two), wire.CodeQuotaExceeded, "102400")
	wantEqual(t, "the blobs", len(r.keys()), 1)
	r.remove(first)
	wantError(t, try(two), wire.CodeQuotaExceeded, "102400")
	r.remove(same)
	check(t, try(two))

	r.setQuota(10 << 10)
	_, err := peer.Create(r.ctx, draft(alice, "third", options{}), func(providers.LayerWriter) (snapshot.Content, error) {
		return snapshot.Content{}, errors.New("the sandbox was paused for nothing")
	})
	wantError(t, err, wire.CodeQuotaExceeded, "10240")
	_, err = peer.Create(r.ctx, snapshot.Draft{Owner: alice, ID: idOf("move"), Hidden: true}, r.adding(noise("move", 60<<10)))
	check(t, err)
}

func TestQuota_CountsARemovedSnapshotWhileASessionNeedsIt(t *testing.T) {
	r := newRig(t)
	record := r.create(alice, "a", options{}, "text")
	r.setBase(queue.Base{Snapshot: record.ID})
	r.remove(record)
	check(t, r.collectWith(r.service))
	wantEqual(t, "the usage with the session", r.usage(), snapshot.Usage{Bytes: record.Added})
	r.setBase(queue.Base{})
	check(t, r.collectWith(r.service))
	wantEqual(t, "the usage without it", r.usage(), snapshot.Usage{})
}

func TestQuota_LimitsTheNumberOfSnapshots(t *testing.T) {
	r := newRig(t)
	r.service.SetMaxSnapshots(2)
	first := r.create(alice, "1", options{})
	r.create(bob, "2", options{Step: true})
	_, err := r.service.Create(r.ctx, draft(alice, "3", options{}), r.adding())
	wantError(t, err, wire.CodeQuotaExceeded, "limit of 2 snapshots")
	r.remove(first)
	r.create(alice, "3", options{})
}

func TestQuota_LeavesOutWhatAMoveStores(t *testing.T) {
	r := newRig(t)
	moved, err := r.service.Create(r.ctx, snapshot.Draft{Owner: alice, ID: idOf("move"), Hidden: true}, r.adding("text"))
	check(t, err)
	r.setBase(queue.Base{Snapshot: moved.ID})
	check(t, r.collectWith(r.service))
	wantEqual(t, "the usage", r.usage(), snapshot.Usage{})
	r.create(alice, "own", options{}, "text")
	wantEqual(t, "the usage once a user's snapshot has the layer", r.usage(), snapshot.Usage{Snapshots: 1, Bytes: moved.Added})
}
