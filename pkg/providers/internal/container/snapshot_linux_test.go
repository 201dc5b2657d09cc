package container

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/sandyard-project/sandyard/internal/guest/client"
	"github.com/sandyard-project/sandyard/internal/guest/server"
	"github.com/sandyard-project/sandyard/internal/guest/volume"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// blobs is a store that checks nothing, so that Fill has to.
type blobs map[wire.SHA256][]byte

func (b blobs) Add(_ context.Context, tar io.Reader) (wire.Layer, error) {
	plain, err := io.ReadAll(tar)
	blob := zstd.EncodeTo(nil, plain)
	layer := wire.Layer{Digest: sha256.Sum256(blob), DiffID: sha256.Sum256(plain), Size: int64(len(blob))}
	b[layer.Digest] = blob
	return layer, err
}

func (b blobs) Reuse(_ context.Context, layers []wire.Layer) (bool, error) {
	return !slices.ContainsFunc(layers, func(l wire.Layer) bool { return b[l.Digest] == nil }), nil
}

func (b blobs) Open(_ context.Context, layer wire.Layer) (io.ReadCloser, error) {
	if b[layer.Digest] == nil {
		return nil, wire.Errorf(wire.CodeNotFound, "no such blob")
	}
	return io.NopCloser(bytes.NewReader(b[layer.Digest])), nil
}

// A box is a guest in this process, with a volume and no jobs.
type box struct {
	t      *testing.T
	path   string
	guest  *client.Client
	paused atomic.Bool
	// distrusted says that the worker does not know the layers that its index names.
	distrusted bool
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBox(t *testing.T) *box {
	b := &box{t: t, path: t.TempDir()}
	for _, folder := range []string{WorkspaceFolder, HomeFolder, TempFolder} {
		must(t, os.Mkdir(filepath.Join(b.path, folder), 0o755))
	}
	s := server.New(server.Options{
		Workspace: t.TempDir(), Temp: t.TempDir(), Linger: time.Hour, ServeVolume: volume.Volume{Path: b.path}.Serve,
		Pause: func() (func(), error) { b.paused.Store(true); return func() { b.paused.Store(false) }, nil },
	})
	ours, theirs := net.Pipe()
	go s.Attach(theirs)
	var err error
	b.guest, err = client.Attach(t.Context(), ours, 1, nil)
	must(t, err)
	t.Cleanup(func() { _ = b.guest.Close() })
	return b
}

func (b *box) write(name, content string) {
	must(b.t, os.WriteFile(filepath.Join(b.path, name), []byte(content), 0o644))
}

func (b *box) files() map[string]string {
	names, _ := fs.Glob(os.DirFS(b.path), "[wht]*/*")
	files := map[string]string{}
	for _, name := range names {
		content, _ := os.ReadFile(filepath.Join(b.path, name))
		files[name] = string(content)
	}
	return files
}

func (b *box) with(do func(*client.Volume) error) error {
	conn, err := b.guest.OpenVolume()
	must(b.t, err)
	defer conn.Close()
	v, err := client.NewVolume(conn)
	must(b.t, err)
	return do(v)
}

func (b *box) capture(store blobs, limit int64) (tree wire.Tree, err error) {
	err = b.with(func(v *client.Volume) (err error) {
		owns := func(wire.Tree) bool { return !b.distrusted }
		tree, _, err = Capture{Guest: b.guest, Volume: v, Store: store, Owns: owns, Limit: limit}.Run(b.t.Context())
		return err
	})
	return tree, err
}

func (b *box) snapshot(store blobs, wantLayers int) wire.Tree {
	b.t.Helper()
	tree, err := b.capture(store, 1<<20)
	if err != nil || len(tree.Volume) != wantLayers {
		b.t.Fatalf("got %d layers (%v), want %d", len(tree.Volume), err, wantLayers)
	}
	return tree
}

func (b *box) fill(store blobs, tree wire.Tree) error {
	return b.with(func(v *client.Volume) error {
		return Fill(b.t.Context(), v, &providers.Base{Serial: 3, Tree: tree, Layers: store}, 1<<20)
	})
}

func (b *box) awaitResumed() {
	for deadline := time.Now().Add(time.Minute); b.paused.Load(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatal("the jobs are still paused")
		}
	}
}

func TestCapture_StoresOnlyChangesWhileTheirBaseExists(t *testing.T) {
	t.Parallel()
	source, fork, store := newBox(t), newBox(t), blobs{}
	source.write("workspace/a", "1")
	source.write("tmp/b", "2")
	source.snapshot(store, 1)
	source.snapshot(store, 1)
	must(t, os.Remove(filepath.Join(source.path, "workspace/a")))
	source.write("home/c", "3")
	fork.write("workspace/old", "4")
	must(t, fork.fill(store, source.snapshot(store, 2)))
	if !maps.Equal(fork.files(), source.files()) {
		t.Errorf("the fork has %v, want %v", fork.files(), source.files())
	}
	fork.write("home/c", "5")
	for range 3 { // the store refuses each of these
		delete(store, fork.snapshot(store, 3).Volume[2].Digest)
	}
	clear(store)
	fork.snapshot(store, 1)

	fork.write("home/c", "6")
	fork.distrusted = true
	fork.snapshot(store, 1)
}

func TestFill_KeepsTheOldFilesIfALayerIsBad(t *testing.T) {
	t.Parallel()
	source, target, store := newBox(t), newBox(t), blobs{}
	source.write("workspace/a", "1")
	source.snapshot(store, 1)
	source.write("workspace/b", rand.Text())
	tree := source.snapshot(store, 2)
	top := tree.Volume[1].Digest
	target.write("workspace/old", "2")
	for name, blob := range map[string][]byte{
		"missing": nil, "cut short": store[top][:len(store[top])/2], "another's": store[tree.Volume[0].Digest], "no tar": []byte("text"),
	} {
		store[top] = blob
		if err := target.fill(store, tree); !errors.As(err, new(*wire.Error)) {
			t.Errorf("%s: got %v, want a wire error", name, err)
		}
		if got, want := target.files(), (map[string]string{"workspace/old": "2"}); !maps.Equal(got, want) {
			t.Errorf("%s: the volume has %v, want %v", name, got, want)
		}
	}
	must(t, target.with(func(*client.Volume) error { return nil })) // once the last fill has been cleared away
}

func TestCapture_RefusesALayerOverTheLimitAndResumes(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	b.write("workspace/a", string(make([]byte, 2<<20)))
	if _, err := b.capture(blobs{}, 1<<20); wire.CodeOf(err) != wire.CodeTooLarge {
		t.Errorf("got %v, want %s", err, wire.CodeTooLarge)
	}
	b.awaitResumed()
	_, err := b.capture(blobs{}, 4<<20)
	must(t, err)
}

func TestWhilePaused_ResumesAndFailsIfTheConnectionEnds(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	err := b.guest.WhilePaused(t.Context(), func() error {
		if !b.paused.Load() {
			t.Error("the jobs were not paused")
		}
		_ = b.guest.Close()
		b.awaitResumed()
		return nil
	})
	if err == nil {
		t.Error("a pause that ended early was reported as whole")
	}
}
