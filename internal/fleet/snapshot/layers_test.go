package snapshot_test

import (
	"context"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// reusable reports what Reuse says of some layers.
func (r *rig) reusable(layers []wire.Layer) (found bool) {
	r.t.Helper()
	record, err := r.service.Create(r.ctx, draft(alice, "reuse", options{}), func(w providers.LayerWriter) (_ snapshot.Content, err error) {
		found, err = w.Reuse(r.ctx, layers)
		return snapshot.Content{}, err
	})
	check(r.t, err)
	r.remove(record)
	return found
}

func TestLayers_ABrokenBlobIsNamedAndTheSameBytesMendIt(t *testing.T) {
	t.Parallel()
	drop := func(r *rig, subject string) {
		check(r.t, r.stream("SY_BLOBS").Purge(r.ctx, jetstream.WithPurgeSubject(subject)))
	}
	for name, c := range map[string]struct {
		harm     func(r *rig, blob string)
		want     string
		reusable bool
	}{
		"gone":      {func(r *rig, blob string) { drop(r, blob+".*") }, "missing", false},
		"cut short": {func(r *rig, blob string) { drop(r, blob+".1") }, "damaged", false},
		"changed":   {func(r *rig, blob string) { r.publish(blob+".0", make([]byte, 256<<10)) }, "damaged", true},
		"longer":    {func(r *rig, blob string) { r.publish(blob+".1", make([]byte, 256<<10)) }, "damaged", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			text := noise("text", 300<<10)
			record := r.create(alice, "a", options{}, text)
			layer := record.Tree.Volume[0]
			check(t, r.service.Verify(r.ctx, tenant, record.Tree))
			c.harm(r, "sy.blob.acme."+r.keys()[0])
			wantError(t, r.service.Verify(r.ctx, tenant, record.Tree), wire.CodeInternal, layer.Digest.String()+" is "+c.want)
			if blob, err := r.service.Layers(tenant).Open(r.ctx, layer); err == nil {
				_, err = io.ReadFull(blob, make([]byte, layer.Size)) // this reader never asks for io.EOF
				wantError(t, err, wire.CodeInternal, "damaged")
			}
			wantEqual(t, "Reuse", r.reusable(record.Tree.Volume), c.reusable)

			r.create(alice, "b", options{}, text)
			r.collectAll()
			r.wantTexts(record.ID, text)
			wantEqual(t, "the blobs", len(r.keys()), 1)
		})
	}
}

// elsewhere is another store.
type elsewhere struct{ blobs *queue.Blobs }

func (e elsewhere) Put(ctx context.Context, _, key string, blob io.ReaderAt, size int64) error {
	return e.blobs.Put(ctx, "elsewhere", key, blob, size)
}

func (e elsewhere) Get(ctx context.Context, _, key string) (io.ReadCloser, error) {
	return e.blobs.Get(ctx, "elsewhere", key)
}

func (e elsewhere) Has(ctx context.Context, _, key string, size int64) (bool, error) {
	return e.blobs.Has(ctx, "elsewhere", key, size)
}

func (e elsewhere) Delete(ctx context.Context, _, key string) error {
	return e.blobs.Delete(ctx, "elsewhere", key)
}

func (e elsewhere) List(ctx context.Context, _ string) ([]string, error) {
	return e.blobs.List(ctx, "elsewhere")
}

func TestLayers_AFleetThatLeavesJetStreamKeepsItsSnapshots(t *testing.T) {
	r := newRig(t)
	bucket := elsewhere{r.blobs}
	before, after := r.service, r.serviceWith(snapshot.Options{Conn: r.conn, Blobs: bucket, Store: "s3://bucket"})
	older := r.create(alice, "older", options{}, "old")
	r.service = after
	newer, err := after.Create(r.ctx, draft(alice, "newer", options{}), r.reusing(older.Tree.Volume[0], "not reused", "new"))
	check(t, err)
	r.collectAll()
	r.wantTexts(newer.ID, "old", "new")
	saved, _, err := snapshot.Backups{Service: after}.All(r.ctx, tenant)
	check(t, err)
	wantEqual(t, "the stores", []string{saved[0].Store, saved[1].Store}, []string{"jetstream", "s3://bucket"})
	wantError(t, before.Verify(r.ctx, tenant, newer.Tree), wire.CodeInternal, "in the store s3://bucket, but this is set up for jetstream")

	r.remove(newer)
	r.service = before
	r.collectAll()
	check(t, after.Verify(r.ctx, tenant, newer.Tree))
	r.service = after
	r.remove(older)
	r.collectAll()
	r.wantEmpty()
	left, err := bucket.List(r.ctx, tenant)
	check(t, err)
	wantEqual(t, "the bucket's blobs", len(left), 0)
}

func TestBlobs_StopWellBeforeTheServersAreFull(t *testing.T) {
	t.Parallel()
	r := rigOf(t, testfleet.StartWithStore(t, 4<<20))
	var err error
	made := 0
	for ; err == nil && made < 10; made++ {
		_, err = r.service.Create(r.ctx, draft(alice, strconv.Itoa(made), options{}), r.adding(noise(strconv.Itoa(made), 1<<20)))
	}
	wantError(t, err, wire.CodeQuotaExceeded, "60%")
	wantEqual(t, "the tries, and the blobs", []int{made, len(r.keys())}, []int{3, 2})
	wantEqual(t, "whether requests are refused", r.conn.Servers().Disks(r.ctx)[0].Full(), false)
}

func TestBlobs_ReadBackAtThePartsEdges(t *testing.T) {
	r := newRig(t)
	for _, size := range []int64{1, 256<<10 - 1, 256 << 10, 256<<10 + 1} {
		key, want := "k"+strconv.FormatInt(size, 10), noise("edge", int(size))
		check(t, r.blobs.Put(r.ctx, tenant, key, strings.NewReader(want), size))
		blob, err := r.blobs.Get(r.ctx, tenant, key)
		check(t, err)
		got, err := io.ReadAll(blob)
		check(t, err)
		has, err := r.blobs.Has(r.ctx, tenant, key, size)
		check(t, err)
		wantEqual(t, key+" is the same, and is there", []bool{string(got) == want, has}, []bool{true, true})
	}
}

func TestBackups_PutBackRecordsNamesAndLayersInAnotherFleet(t *testing.T) {
	r := newRig(t)
	older := r.create(alice, "older", options{Name: "base", Shared: true}, "one")
	newer := r.create(alice, "newer", options{Name: "base", Shared: true}, "one", "two")
	hidden := r.create(alice, "hidden", options{}, "three")
	r.remove(hidden)
	saved, refused, err := snapshot.Backups{Service: r.service}.All(r.ctx, tenant)
	check(t, err)
	wantEqual(t, "the saved, the refused and the store", []any{len(saved), len(refused), saved[0].Store}, []any{3, 0, "jetstream"})

	to := rigOf(t, testfleet.Start(t))
	backups := snapshot.Backups{Service: to.serviceWith(snapshot.Options{Conn: to.Admin, Blobs: to.blobs})}
	for range 2 {
		for _, one := range saved {
			check(t, backups.PutBack(r.ctx, one, r.service.Layers(tenant)))
		}
		to.wantTexts(older.ID, "one")
		to.wantTexts(newer.ID, "one", "two")
		to.wantTexts(hidden.ID, "three")
		check(t, to.blobs.Delete(r.ctx, tenant, to.keys()[0]))
	}
	found, err := to.service.Find(r.ctx, bob, "base")
	check(t, err)
	wantEqual(t, "the shared one", found.Info(), newer.Info())
	wantEqual(t, "the hidden one", to.found(alice, hidden.ID), notFound)
}
