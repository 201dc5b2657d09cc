package snapshot_test

import (
	"context"
	"errors"
	"io"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (r *rig) wantEmpty() {
	r.t.Helper()
	wantEqual(r.t, "the rows and the blobs that are left", append(r.rows(), r.keys()...), nil)
	wantEqual(r.t, "the usage", r.usage(), snapshot.Usage{})
}

func TestCollect_KeepsWhatSessionsNeedAndDeletesTheRestAfterTheGrace(t *testing.T) {
	r := newRig(t)
	base := r.create(alice, "base", options{Name: "base"}, "common", "base")
	mount := r.create(alice, "mount", options{Keep: wire.MillisOf(time.Minute)}, "mount")
	unused := r.create(alice, "unused", options{Name: "unused", Shared: true}, "common", "unused")
	r.remove(base)
	r.remove(unused)
	r.pass(snapshot.Grace - time.Minute)
	for range 4 {
		check(t, r.collectWith(r.service))
	}
	r.wantTexts(unused.ID, "common", "unused")

	r.setBase(queue.Base{Snapshot: base.ID, Mounts: []queue.Mount{{Source: queue.Source{ID: mount.ID}}}})
	r.collectAll()
	r.wantTexts(base.ID, "common", "base")
	r.wantTexts(mount.ID, "mount")
	wantEqual(t, "the blobs", len(r.keys()), 3)
	r.setBase(queue.Base{})
	r.collectAll()
	r.wantEmpty()
}

func TestCollect_KeepsWhatItCannotBeSureOf(t *testing.T) {
	t.Parallel()
	for name, doubt := range map[string]func(r *rig, id string){
		"a session's record is refused":  func(r *rig, _ string) { r.publish(sessionSubject, []byte("junk")) },
		"a snapshot's record is refused": func(r *rig, id string) { r.publish(recordSubject(id), []byte("junk")) },
		"a row is of a later kind":       func(r *rig, _ string) { r.publish("sy.snap.acme.later.x", []byte("junk")) },
		"all rows are lost":              func(r *rig, _ string) { check(r.t, r.Admin.SnapshotIndex().Purge(r.ctx, tenant)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			record := r.create(alice, "a", options{}, "text")
			r.remove(record)
			doubt(r, record.ID)
			r.collectAll()
			wantEqual(t, "the blobs", len(r.keys()), 1)
		})
	}
}

func TestCollect_SparesASlowUploadAndFencesASilentOne(t *testing.T) {
	r := newRig(t)
	_, err := r.service.Create(r.ctx, draft(alice, "silent", options{}), func(w providers.LayerWriter) (snapshot.Content, error) {
		r.collectAll()
		return r.adding("text")(w)
	})
	wantError(t, err, wire.CodeFleetUnavailable, "given up")
	r.wantEmpty()

	r.service.SetRenewEvery(10 * time.Millisecond)
	_, err = r.service.Create(r.ctx, draft(alice, "slow", options{}), func(w providers.LayerWriter) (snapshot.Content, error) {
		began := wire.InstantOf(time.Now().Add(time.Duration(r.ahead.Load())))
		r.pass(2 * snapshot.Grace)
		testfleet.Await(t, "a renewal", func() bool {
			var record snapshot.Record
			check(t, wire.Unmarshal(r.stored(recordSubject(idOf("slow"))).Data, &record))
			return record.Changed.Time().Sub(began.Time()) > snapshot.Grace
		})
		check(t, r.collectWith(r.service))
		return r.adding("text")(w)
	})
	check(t, err)
}

func TestTakeTurn_GoesToOneWorkerInEachPeriod(t *testing.T) {
	r := newRig(t)
	take := func(period time.Duration) bool {
		ours, err := r.conn.SnapshotIndex().TakeTurn(r.ctx, tenant, period)
		check(t, err)
		return ours
	}
	wantEqual(t, "the first turn", take(time.Second), true)
	testfleet.Await(t, "the next turn", func() bool { return take(time.Hour) })
	wantEqual(t, "a turn within the period", take(time.Hour), false)
}

// A tripwire stands before each of a service's calls of the index and the blob store, and goes off at one of them.
type tripwire struct {
	mu   sync.Mutex
	left int
	// meanwhile runs there. If it is nil the service is killed: that write and all later ones do nothing.
	meanwhile func()
}

var errKilled = errors.New("killed")

func (w *tripwire) step() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.left--
	switch {
	case w.left < 0 && w.meanwhile == nil:
		return errKilled
	case w.left == -1:
		w.meanwhile()
	}
	return nil
}

// read is no step for a kill, which would leave the same as at the next write.
func (w *tripwire) read() error {
	if w.meanwhile == nil {
		return nil
	}
	return w.step()
}

type trippedIndex struct {
	snapshot.Index
	*tripwire
}

func (x trippedIndex) Get(ctx context.Context, tenant, key string) (queue.Row, error) {
	if err := x.read(); err != nil {
		return queue.Row{}, err
	}
	return x.Index.Get(ctx, tenant, key)
}

func (x trippedIndex) Scan(ctx context.Context, tenant string, after uint64, visit func(queue.Row)) error {
	if err := x.read(); err != nil {
		return err
	}
	return x.Index.Scan(ctx, tenant, after, visit)
}

func (x trippedIndex) Swap(ctx context.Context, tenant, key string, revision uint64, data []byte) (queue.Row, bool, error) {
	if err := x.step(); err != nil {
		return queue.Row{}, false, err
	}
	return x.Index.Swap(ctx, tenant, key, revision, data)
}

type trippedBlobs struct {
	snapshot.Blobs
	*tripwire
}

// Put has a step before each part.
func (b trippedBlobs) Put(ctx context.Context, tenant, key string, blob io.ReaderAt, size int64) error {
	return b.Blobs.Put(ctx, tenant, key, trippedReader{blob, b.tripwire}, size)
}

func (b trippedBlobs) Delete(ctx context.Context, tenant, key string) error {
	if err := b.step(); err != nil {
		return err
	}
	return b.Blobs.Delete(ctx, tenant, key)
}

type trippedReader struct {
	io.ReaderAt
	*tripwire
}

func (r trippedReader) ReadAt(p []byte, at int64) (int, error) {
	if err := r.step(); err != nil {
		return 0, err
	}
	return r.ReaderAt.ReadAt(p, at)
}

// atEachStep runs a scene again and again, with a service whose tripwire goes off one step later each time.
// Once the snapshots that the scene leaves are removed, everything must be collected.
func (r *rig) atEachStep(scene func(seed string, s *snapshot.Service, w *tripwire)) {
	r.t.Helper()
	for step := 0; ; step++ {
		w := &tripwire{left: step}
		s := r.serviceWith(snapshot.Options{Conn: r.conn, Blobs: trippedBlobs{r.blobs, w}})
		s.WrapIndex(func(x snapshot.Index) snapshot.Index { return trippedIndex{x, w} })
		scene(strconv.Itoa(step), s, w)
		left, _, err := r.service.List(r.ctx, alice, 0, true)
		check(r.t, err)
		for _, info := range left {
			r.remove(&snapshot.Record{Owner: alice, ID: info.ID})
		}
		r.collectAll()
		r.wantEmpty()
		check(r.t, r.Admin.SnapshotIndex().Purge(r.ctx, tenant)) // deleted rows would slow the next scene
		if w.left >= 0 {
			wantEqual(r.t, "whether the scene had steps", step > 5, true)
			return
		}
	}
}

// garbage leaves layers that no record names, which the next pass dooms.
func (r *rig) garbage(seed string, texts ...string) []wire.Layer {
	record := r.create(alice, "garbage"+seed, options{}, texts...)
	r.remove(record)
	r.pass(snapshot.Grace + time.Minute)
	check(r.t, r.collectWith(r.service))
	return record.Tree.Volume
}

// reusing fills a snapshot as a provider does: with an earlier layer if that is still there, and then with more.
func (r *rig) reusing(layer wire.Layer, text string, more ...string) func(providers.LayerWriter) (snapshot.Content, error) {
	return func(w providers.LayerWriter) (snapshot.Content, error) {
		found, err := w.Reuse(r.ctx, []wire.Layer{layer})
		if err != nil {
			return snapshot.Content{}, err
		}
		if !found {
			return r.adding(append([]string{text}, more...)...)(w)
		}
		content, err := r.adding(more...)(w)
		content.Tree.Volume = append([]wire.Layer{layer}, content.Tree.Volume...)
		return content, err
	}
}

func TestCreate_KilledAtAnyStep(t *testing.T) {
	t.Parallel()
	twoParts := noise("two parts", 257<<10)
	for name, repeated := range map[string]bool{"and repeated": true, "for good": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.atEachStep(func(seed string, s *snapshot.Service, _ *tripwire) {
				older := r.create(alice, "older"+seed, options{Name: "n", Shared: true}, "old")
				d, fill := draft(alice, seed, options{Name: "n", Shared: true}), r.reusing(older.Tree.Volume[0], "old", twoParts)
				if _, err := s.Create(r.ctx, d, fill); err != nil && repeated {
					_, err = r.service.Create(r.ctx, d, fill)
					check(t, err)
					wantEqual(t, "the names", []string{r.found(alice, "n"), r.found(bob, "n")}, []string{d.ID, d.ID})
				}
				r.wantTexts(older.ID, "old")
				if r.found(alice, d.ID) != notFound || r.found(bob, "n") != older.ID {
					r.wantTexts(d.ID, "old", twoParts)
				}
			})
		})
	}
}

func TestCreate_SurvivesCollectionsAtAnyStep(t *testing.T) {
	r := newRig(t)
	r.atEachStep(func(seed string, s *snapshot.Service, w *tripwire) {
		layers := r.garbage(seed, "reused", "added again")
		w.meanwhile = func() {
			for range 3 {
				check(t, r.collectWith(r.service))
			}
		}
		_, err := s.Create(r.ctx, draft(alice, seed, options{Name: "n"}), r.reusing(layers[0], "reused", "added again", "new"))
		check(t, err)
		r.wantTexts(r.found(alice, "n"), "reused", "added again", "new")
	})
}

func TestPutBack_MendsALayerBesideCollectionsAtAnyStep(t *testing.T) {
	r := newRig(t)
	source := rigOf(t, testfleet.Start(t))
	source.create(alice, "source", options{}, "text")
	r.atEachStep(func(seed string, s *snapshot.Service, w *tripwire) {
		record := r.create(alice, seed, options{}, "text")
		check(t, r.blobs.Delete(r.ctx, tenant, r.keys()[0]))
		w.meanwhile = func() { check(t, r.collectWith(r.service)) }
		check(t, snapshot.Backups{Service: s}.PutBack(r.ctx, snapshot.Saved{Record: record}, source.service.Layers(tenant)))
		r.wantTexts(record.ID, "text")
	})
}

func TestCollect_KilledOrOvertakenAtAnyStep(t *testing.T) {
	t.Parallel()
	for name, killed := range map[string]bool{"killed": true, "overtaken by an upload": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.atEachStep(func(seed string, s *snapshot.Service, w *tripwire) {
				kept := r.create(alice, "kept"+seed, options{}, "kept")
				gone := r.create(alice, "gone"+seed, options{Name: "n", Keep: 1}, "kept", "reused", "added again")
				upload := sync.OnceFunc(func() {
					_, err := r.service.Create(r.ctx, draft(alice, seed, options{Name: "n"}), r.reusing(gone.Tree.Volume[1], "reused", "added again"))
					check(t, err)
				})
				if !killed {
					w.meanwhile = upload
				}
				for range 4 {
					r.pass(snapshot.Grace + time.Minute)
					if err := r.collectWith(s); !errors.Is(err, errKilled) {
						check(t, err)
					}
				}
				upload()
				r.wantTexts(kept.ID, "kept")
				r.wantTexts(r.found(alice, "n"), "reused", "added again")
			})
		})
	}
}

func TestCollector_GoesOnOnceARefusedRecordIsDropped(t *testing.T) {
	r := newRig(t)
	lost, kept := r.create(alice, "lost", options{}, "one"), r.create(alice, "kept", options{}, "two")
	r.publish(recordSubject(lost.ID), []byte("junk"))
	for _, step := range []struct {
		drop  bool
		blobs int
	}{{false, 2}, {true, 1}} {
		keys, err := snapshot.Backups{Service: r.service}.Refused(r.ctx, tenant, step.drop)
		check(t, err)
		wantEqual(t, "the refused records", keys, []string{"record.ada." + lost.ID})
		r.collectAll()
		wantEqual(t, "the blobs", len(r.keys()), step.blobs)
	}
	r.wantTexts(kept.ID, "two")
}
