package session_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"reflect"
	"runtime"
	"sync"
	"testing/fstest"

	"github.com/sandyard-project/sandyard/internal/fleet/snapshot"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// template names the snapshot that each trial starts with.
const template = "template"

var (
	templateID    = wire.SnapshotID([]byte(template))
	templateFiles = wire.Tree{Volume: []wire.Layer{{Size: 1, DiffID: sha256.Sum256(nil)}}}
	ownFiles      = wire.Tree{Volume: []wire.Layer{{Size: 2}}}
)

// A shelf holds the fleet's snapshots. It outlasts any worker.
type shelf struct {
	mu      sync.Mutex
	records map[string]*snapshot.Record
	removed map[string]bool
	damaged bool
}

func newShelf() *shelf {
	s := &shelf{records: map[string]*snapshot.Record{}, removed: map[string]bool{}}
	s.add(template, snapshot.Content{Tree: templateFiles})
	return s
}

func (s *shelf) add(name string, content snapshot.Content) (id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id = wire.SnapshotID([]byte(name))
	s.records[id] = &snapshot.Record{ID: id, Name: name, Content: content}
	return id
}

// A snapshotStore is a process's way to the shelf.
type snapshotStore struct {
	sandbox.Snapshots // no trial lists them
	*shelf
	process *process
}

var errNoSnapshot = wire.Errorf(wire.CodeNotFound, "there is no such snapshot")

func (s snapshotStore) Create(ctx context.Context, draft snapshot.Draft, fill func(providers.LayerWriter) (snapshot.Content, error)) (*snapshot.Record, error) {
	if stored, err := s.Get(ctx, "", "", draft.ID); err == nil {
		return stored, nil
	}
	content, err := fill(keptLayers{})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	if s.records[draft.ID] == nil {
		s.records[draft.ID] = &snapshot.Record{ID: draft.ID, Name: draft.Options.Name, Content: content}
	}
	stored := s.records[draft.ID]
	s.mu.Unlock()
	return stored, s.process.step()
}

func (s snapshotStore) Get(_ context.Context, _, _, id string) (*snapshot.Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records[id] == nil {
		return nil, errNoSnapshot
	}
	return s.records[id], nil
}

func (s snapshotStore) Find(_ context.Context, _ snapshot.Owner, idOrName string) (*snapshot.Record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, record := range s.records {
		if !s.removed[id] && (id == idOrName || record.Name == idOrName) {
			return record, nil
		}
	}
	return nil, errNoSnapshot
}

func (s snapshotStore) Remove(ctx context.Context, owner snapshot.Owner, idOrName string) (*snapshot.Record, error) {
	found, err := s.Find(ctx, owner, idOrName)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.removed[found.ID] = true
	s.mu.Unlock()
	return found, s.process.step()
}

func (snapshotStore) Layers(string) providers.LayerReader { return keptLayers{} }

func (s snapshotStore) Verify(context.Context, string, wire.Tree) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.damaged {
		return wire.Errorf(wire.CodeInternal, "a layer is damaged")
	}
	return nil
}

type keptLayers struct{}

func (keptLayers) Add(context.Context, io.Reader) (wire.Layer, error) {
	return wire.Layer{}, errors.ErrUnsupported
}

func (keptLayers) Open(context.Context, wire.Layer) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(nil)), nil
}

func (keptLayers) Reuse(context.Context, []wire.Layer) (bool, error) { return true, nil }

func importOfAnEmptyImage() wire.ExecutionRequest {
	var archive bytes.Buffer
	hash := wire.NewContentHash()
	out := tar.NewWriter(io.MultiWriter(&archive, hash))
	err := out.AddFS(fstest.MapFS{
		"manifest.json": {Data: []byte(`[{"Config": "config.json"}]`)},
		"config.json":   {Data: []byte(`{"os": "linux", "architecture": "` + runtime.GOARCH + `"}`)},
	})
	if err := errors.Join(err, out.Close()); err != nil {
		panic(err)
	}
	return wire.ExecutionRequest{Op: wire.OpImport, Input: archive.Bytes(), File: &wire.Content{Size: int64(archive.Len()), Hash: wire.Digest(hash.Sum(nil))}}
}

// snapshotsAreRight holds a trial to the promise that an operation on snapshots takes effect once, whatever befalls its worker.
func (tr *trial) snapshotsAreRight(result *wire.Result) bool {
	base, records := decode(tr.fleet.record).Sandbox.Base(), tr.shelf.records
	madeOne := len(records) == 2 && result.Snapshot != nil && records[result.Snapshot.ID] != nil && reflect.DeepEqual(records[result.Snapshot.ID].Tree, ownFiles)
	switch op := tr.subject.Op; {
	case op == wire.OpSnapshot:
		return madeOne
	case op == wire.OpRestore:
		return madeOne && base.Snapshot == templateID && !tr.machine.running
	case op == wire.OpExport:
		return result.File != nil && result.File.Size > 0
	case op == wire.OpImport:
		return len(records) == 2 && result.Snapshot != nil && records[result.Snapshot.ID] != nil
	case op == wire.OpFork:
		return base.Snapshot == templateID && !tr.machine.exists
	case op == wire.OpRemoveSnapshot:
		return tr.shelf.removed[templateID]
	case tr.earlier == &forkTemplate:
		return reflect.DeepEqual(tr.machine.files, templateFiles)
	}
	return true
}
