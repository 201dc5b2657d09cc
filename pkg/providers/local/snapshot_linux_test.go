package local

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandyard-project/sandyard/internal/guest/trust"
	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/hosttest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A tarStore keeps layers in memory, as plain tars.
type tarStore struct {
	blobs   sync.Map
	fetches atomic.Int32
}

func (s *tarStore) Add(_ context.Context, r io.Reader) (wire.Layer, error) {
	data, err := io.ReadAll(r)
	l := wire.Layer{Digest: sha256.Sum256(data), DiffID: sha256.Sum256(data), Size: int64(len(data))}
	s.blobs.Store(l, data)
	return l, err
}

func (s *tarStore) Reuse(_ context.Context, layers []wire.Layer) (bool, error) {
	for _, l := range layers {
		if s.blob(l) == nil {
			return false, nil
		}
	}
	return true, nil
}

func (s *tarStore) Open(_ context.Context, l wire.Layer) (io.ReadCloser, error) {
	s.fetches.Add(1)
	if s.blob(l) == nil {
		return nil, wire.Errorf(wire.CodeNotFound, "the blob is missing")
	}
	return io.NopCloser(bytes.NewReader(s.blob(l))), nil
}

func (s *tarStore) blob(l wire.Layer) []byte {
	held, _ := s.blobs.Load(l)
	data, _ := held.([]byte)
	return data
}

// A node is a provider, and the store that it shares with others.
type node struct {
	providers.Provider
	t        *testing.T
	settings providers.Settings
	store    *tarStore
}

func newNode(t *testing.T, writable bool, store *tarStore) node {
	settings := imageSettings(t, writable)
	return node{hosttest.Provider(t, New, settings), t, settings, store}
}

func (n node) capture(box hosttest.Box) providers.Captured {
	n.t.Helper()
	captured, err := n.Provider.(providers.Snapshotter).Capture(n.t.Context(), providers.Ref{Handle: box.Info().Handle}, n.store)
	must(n.t, err)
	return captured
}

func (n node) ref(name string, tree wire.Tree) providers.Ref {
	return providers.Ref{Scope: wire.IDDigest(name), Base: &providers.Base{Serial: 1, Fork: true, Tree: tree, Layers: n.store}}
}

func (n node) open(ref providers.Ref) hosttest.Box {
	n.t.Helper()
	return hosttest.Open(n.t, n, ref)
}

func (n node) place(box hosttest.Box) host.Place {
	place, err := host.PlaceOf(n.settings.StateDir, box.Info().Handle)
	must(n.t, err)
	return place
}

// layerOf stores a layer of files, or of a symlink where the content starts with "->".
func (s *tarStore) layerOf(t testing.TB, files map[string]string) []wire.Layer {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for name, content := range files {
		header := &tar.Header{Name: name, Mode: 0o644, Uid: 1000, Gid: 1000, Size: int64(len(content))}
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			header.Typeflag, header.Linkname, header.Size, content = tar.TypeSymlink, target, 0, ""
		}
		must(t, w.WriteHeader(header))
		_, err := io.WriteString(w, content)
		must(t, err)
	}
	must(t, w.Close())
	l, err := s.Add(t.Context(), &data)
	must(t, err)
	return []wire.Layer{l}
}

const listFiles = "find . ~ /tmp -mindepth 1 -printf '%p %y %m %U %T@ %l\\n' | sort; find . -type f -readable | sort | xargs cat"

func TestSnapshot_ForksEqualTheirSourceAndStayApart(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	box := n.open(providers.Ref{})
	box.OK(hosttest.Command("mkdir -p a/b gone shut; echo 1 > a/b/f; echo 2 > gone/g; echo 3 > .wh.a; ln -s a link; echo h > ~/h; echo t > /tmp/t; chmod 2750 a; head -c 300000 /dev/urandom | base64 > /tmp/big"))
	first := n.capture(box)
	want := box.OK(hosttest.Command(listFiles))

	fork, other := n.open(n.ref("fork", first.Tree)), n.open(n.ref("other", first.Tree))
	fork.Want(listFiles, want)
	if got, want := isLayered(n.place(fork)), os.Geteuid() == 0 && layer.FindIDs(t.Context()).Ranged(); want && !got {
		t.Error("a root worker has copied a fork's files")
	}
	// perl calls rename itself, where mv would copy.
	fork.OK(hosttest.Command("perl -e 'rename(q(a), q(moved)) or die $!' && rm -r gone ~/h && echo more >> moved/b/f"))
	other.Want(listFiles, want)

	must(t, n.Stop(t.Context(), fork.Info().Handle))
	second := n.capture(fork)
	if layers := second.Tree.Volume; len(layers) != 2 || layers[1].Size > 50_000 {
		t.Errorf("the fork's snapshot has the layers %v, want its base and a small one", layers)
	}
	want = n.open(n.ref("fork", first.Tree)).OK(hosttest.Command(listFiles))
	newNode(t, false, n.store).open(n.ref("far", second.Tree)).Want(listFiles, want)
}

func TestSnapshot_StacksStayShallow(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	var tall []wire.Layer
	for i := range maxDepth {
		tall = append(tall, n.store.layerOf(t, map[string]string{fmt.Sprint("workspace/", i): "x"})...)
	}
	box := n.open(n.ref("tall", wire.Tree{Volume: tall}))
	box.OK(hosttest.Command("rm 1 2; echo new > brief"))
	if layers := n.capture(box).Tree.Volume; len(layers) != 1 {
		t.Errorf("%d layers, want 1", len(layers))
	}
	box.OK(hosttest.Command("rm 3 brief"))
	tree := n.capture(box).Tree
	if len(tree.Volume) != 2 {
		t.Errorf("then %d layers, want 2", len(tree.Volume))
	}
	n.open(n.ref("fork", tree)).Want("ls | sort -n | xargs", "0 4 5 6 7 8 9 10 11 12 13 14 15\n")
}

func TestSnapshot_IsFetchedOnceForEachTenant(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	tree := wire.Tree{Volume: n.store.layerOf(t, map[string]string{"workspace/f": "x"})}
	var forks sync.WaitGroup
	for i := range 4 {
		forks.Go(func() {
			ref := n.ref(fmt.Sprint(i), tree)
			ref.Base.Tenant = fmt.Sprint(i % 2)
			if s, err := n.Open(t.Context(), ref); err != nil {
				t.Error(err)
			} else {
				_ = s.Close()
			}
		})
	}
	forks.Wait()
	if got := n.store.fetches.Load(); got != 2 {
		t.Errorf("%d fetches, want 2", got)
	}
}

func TestSnapshot_ReplacesAVolumeWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	plain := providers.Ref{Scope: wire.IDDigest("s")}
	box := n.open(plain)
	box.OK(hosttest.Command("echo old > old"))
	good := n.store.layerOf(t, map[string]string{"workspace/new": "new\n", "origin": "not the worker's"})
	damaged := n.store.layerOf(t, map[string]string{"workspace/other": "other"})
	n.store.blobs.Store(damaged[0], bytes.ReplaceAll(n.store.blob(damaged[0]), []byte("other\x00\x00\x00\x00"), []byte("OTHER\x00\x00\x00\x00")))
	restore := func(layers ...wire.Layer) providers.Ref {
		ref := n.ref("s", wire.Tree{Volume: layers})
		ref.Base.Serial, ref.Base.Fork = 7, false
		return ref
	}

	_, err := n.Open(t.Context(), restore(good[0], damaged[0]))
	wantCode(t, err, wire.CodeInvalidRequest, "damaged")
	_, err = n.Open(t.Context(), restore(good[0], wire.Layer{Size: 1}))
	wantCode(t, err, wire.CodeNotFound, "missing")
	_, err = n.Open(t.Context(), restore(n.store.layerOf(t, map[string]string{"workspace": "->/etc"})...))
	wantCode(t, err, wire.CodeInvalidRequest, "not a folder")
	n.open(plain).Want("ls", "old\n")

	// This is what a worker leaves that is killed while it unpacks.
	must(t, os.MkdirAll(filepath.Join(stagingOf(n.place(box)), host.FilledFolder, "workspace", "partial"), 0o700))
	n.open(restore(good...)).Want("ls; echo later > later", "new\n")
	must(t, n.Stop(t.Context(), box.Info().Handle))
	n.open(restore(good...)).Want("ls", "later\nnew\n")

	must(t, n.Destroy(t.Context(), box.Info().Handle))
	for _, pattern := range []string{"volumes/*", "guests/*", "images/*/holds/*"} {
		if left, _ := filepath.Glob(filepath.Join(n.settings.StateDir, pattern)); left != nil {
			t.Errorf("left after Destroy: %v", left)
		}
	}
}

func TestSnapshot_MountsAreSharedAndReadOnly(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	data := append(n.store.layerOf(t, map[string]string{"workspace/a": "a\n", "workspace/b": "b"}), n.store.layerOf(t, map[string]string{"workspace/.wh.b": ""})...)
	mounting := func(name, path string) providers.Ref {
		ref := n.ref(name, wire.Tree{})
		ref.Base.Mounts = []providers.Mount{{Path: path, Volume: data}}
		return ref
	}
	const look = "cd /data/set; ls -i; cat a; touch a 2>/dev/null || echo refused"
	got := n.open(mounting("one", "/data/set")).OK(hosttest.Command(look))
	if !strings.HasSuffix(got, " a\na\nrefused\n") {
		t.Errorf("the mount shows %q", got)
	}
	n.open(mounting("two", "/data/set")).Want(look, got)
	for _, path := range []string{"/", "/var", "/workspace/data", "/.sandyard", "/usr/data", "data"} {
		_, err := n.Open(t.Context(), mounting("bad", path))
		wantCode(t, err, wire.CodeInvalidRequest, path)
	}
}

func TestSnapshot_AMountsFIFOJoinsNoSandboxes(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	source := n.open(providers.Ref{})
	source.OK(hosttest.Command("mkfifo -m 666 pipe; ln pipe same"))
	ref := n.ref("mounting", wire.Tree{})
	ref.Base.Mounts = []providers.Mount{{Path: "/data", Volume: n.capture(source).Tree.Volume}}
	n.open(ref).Want("for f in /data/*; do (echo x 1<>$f) 2>/dev/null || echo $f refused; done", "/data/pipe refused\n/data/same refused\n")
}

func TestSnapshot_AForkIsChargedAndEmptiedLikeAnyVolume(t *testing.T) {
	t.Parallel()
	settings := imageSettings(t, false)
	settings.Limits.DiskMB = 1
	n := node{hosttest.Provider(t, New, settings), t, settings, &tarStore{}}
	ref := n.ref("fork", wire.Tree{Volume: n.store.layerOf(t, map[string]string{"tmp/removed": "x", "tmp/inherited": "x", "workspace/kept": "x"})})
	box := n.open(ref)
	box.OK(hosttest.Command("rm /tmp/removed; head -c 2000000 /dev/zero > /tmp/big"))
	if used, err := n.Provider.(providers.Meter).DiskUsage(t.Context(), box.Info().Handle); err != nil || used < 2_000_000 {
		t.Errorf("DiskUsage = %d, %v", used, err)
	}
	must(t, n.Stop(t.Context(), box.Info().Handle))
	n.open(ref).Want("ls -A /tmp; ls", "kept\n")
	n.open(n.ref("next", n.capture(box).Tree)).Want("ls -A /tmp; ls", "kept\n")
}

func TestImage_AForkKeepsDeletionsAndTakesItsConfig(t *testing.T) {
	t.Parallel()
	n := newNode(t, false, &tarStore{})
	_, image := push(t, file{Name: "workspace/"}, file{Name: "workspace/seed"})
	box := n.open(providers.Ref{Image: image.Tagged})
	box.OK(hosttest.Command("rm seed; echo x > /tmp/made"))
	captured := n.capture(box)
	if captured.Config == nil || captured.Tree.Root != nil {
		t.Fatalf("captured %+v, want a config and no root", captured)
	}
	ref := n.ref("fork", captured.Tree)
	ref.Image, ref.Base.Config = image.Pinned, &wire.ImageConfig{Env: []string{"BUILT=yes"}}
	n.open(ref).Want("ls; ls /var/tmp; echo $BUILT", "made\nyes\n")
}

func TestWritableRoot_IsCapturedWithoutTheBrokersFiles(t *testing.T) {
	t.Parallel()
	n := newNode(t, true, &tarStore{})
	own := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte("the image's own")}))
	_, image := push(t, file{Name: "opt/"}, file{Name: "opt/old/"}, file{Name: "opt/old/f", Body: "f\n"}, file{Name: "opt/gone"}, file{Name: trust.DefaultBundle[1:], Body: own})
	box := n.open(providers.Ref{Image: image.Tagged})
	root := trust.Root("the broker's")
	box.OK(hosttest.Command(fmt.Sprintf("printf %%s '%s' > /etc/ssl/certs/%s.pem; printf %%s '%[1]s' >> %[3]s; mkdir -p /etc/sudoers.d; echo x > /etc/sudoers.d/sandyard", root.PEM(), root.Name(), trust.DefaultBundle)))
	box.OK(hosttest.Command("mv /opt/old /opt/new; rm /opt/gone; echo mine > /etc/hosts; echo s > secret; chown 7:7 secret /opt/new/f; chmod 600 secret"))
	const look = "ls /opt /etc/sudoers.d /etc/ssl/certs; cat /opt/new/f /etc/hosts secret " + trust.DefaultBundle + "; ls -ln secret /opt/new/f | while read mode links user rest; do echo $mode $user; done"
	want := "/etc/ssl/certs:\nca-certificates.crt\n\n/etc/sudoers.d:\n\n/opt:\nnew\nf\nmine\ns\n" + own + "-rw-r--r-- 7\n-rw------- 7\n"

	ref := n.ref("fork", n.capture(box).Tree)
	ref.Image = image.Pinned
	fork := n.open(ref)
	fork.Want(look, want)
	fork.OK(hosttest.Command("echo again > /again"))
	ref = n.ref("moved", n.capture(fork).Tree)
	ref.Image, ref.Base.Fork = image.Pinned, false
	n.open(ref).Want(look+"; cat /again", want+"again\n")
}

func TestImage_MayBeAllInASnapshot(t *testing.T) {
	inBothRoots(t, func(t *testing.T, settings providers.Settings) {
		n := node{hosttest.Provider(t, New, settings), t, settings, &tarStore{}}
		shell, err := n.store.Add(t.Context(), bytes.NewReader(testimage.Shell(t)))
		must(t, err)
		ref := n.ref("imported", wire.Tree{Root: append(n.store.layerOf(t, map[string]string{"workspace/seed": "seed\n"}), shell)})
		box := n.open(ref)
		box.Want("cat seed; test -s /etc/hosts", "seed\n")
		if image := box.Info().Image; image != "" {
			t.Errorf("the image is %q, want none", image)
		}
		if again := n.open(ref); again.Info().Boot != box.Info().Boot {
			t.Error("a second Open restarted the sandbox")
		}
		n.open(n.ref("fork", n.capture(box).Tree)).Want("cat seed", "seed\n")
	})
}

func BenchmarkOpen(b *testing.B) {
	store := &tarStore{}
	tree := wire.Tree{Volume: store.layerOf(b, map[string]string{"workspace/f": "x"})}
	for name, base := range map[string]*providers.Base{"new": nil, "fork": {Fork: true, Tree: tree, Layers: store}} {
		b.Run(name, func(b *testing.B) {
			p := hosttest.Provider(b, New, hosttest.Settings(b))
			for i := 0; b.Loop(); i++ {
				hosttest.Open(b, p, providers.Ref{Scope: wire.IDDigest(fmt.Sprint(i)), Base: base}).OK(hosttest.Command("true"))
			}
		})
	}
}
