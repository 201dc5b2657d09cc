package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/image/layer"
	"github.com/sandyard-project/sandyard/internal/testing/testids"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testmounts"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var findIDs = sync.OnceValue(func() layer.IDs { return layer.FindIDs(context.Background()) })

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, o Options) *Cache {
	t.Helper()
	if o.Dir == "" {
		o.Dir = filepath.Join(t.TempDir(), "images")
		t.Cleanup(func() { check(t, findIDs().Remove(context.Background(), o.Dir)) })
	}
	o.IDs = findIDs()
	cache, err := Open(o)
	check(t, err)
	return cache
}

func (c *Cache) dir() string { return filepath.Dir(c.store.dir) }

// withFiles returns an image with one layer for each text, which is in its file "text".
func withFiles(t *testing.T, texts ...string) testimage.Image {
	var image testimage.Image
	for _, text := range texts {
		image.Layers = append(image.Layers, testimage.Files(t, testimage.File{Name: "text", Body: text}))
	}
	return image
}

// wantTexts gets an image of withFiles.
func wantTexts(t *testing.T, cache *Cache, r Request, want ...string) *Image {
	t.Helper()
	got, err := cache.Get(t.Context(), r)
	check(t, err)
	var texts []string
	for _, folder := range got.Layers {
		text, err := os.ReadFile(filepath.Join(folder, "text"))
		check(t, err)
		texts = append(texts, string(text))
	}
	if !slices.Equal(texts, want) {
		t.Fatalf("the layers of %s hold %.20q, want %.20q", r.Reference, texts, want)
	}
	return got
}

func wantRefused(t *testing.T, cache *Cache, r Request, code wire.Code, words string) {
	t.Helper()
	_, err := cache.Get(t.Context(), r)
	if wire.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Fatalf("Get(%s) error = %v, want %s with %q", r.Reference, err, code, words)
	}
}

func wantEntries(t *testing.T, cache *Cache, want int, folders ...string) {
	t.Helper()
	for _, folder := range folders {
		entries, err := os.ReadDir(cache.store.path(folder))
		check(t, err)
		if len(entries) != want {
			t.Errorf("%s holds %v, want %d entries", folder, entries, want)
		}
	}
}

func wantEmpty(t *testing.T, cache *Cache) {
	t.Helper()
	wantEntries(t, cache, 0, layersDir, imagesDir, tagsDir, holdsDir, locksDir, workDir)
}

func isFor(r *http.Request, l testimage.Layer) bool {
	return strings.HasSuffix(r.URL.Path, digest.FromBytes(l).String())
}

func downloads(registry *testimage.Registry, l testimage.Layer) int {
	return strings.Count(strings.Join(registry.Requests(), " "), digest.FromBytes(l).String())
}

func TestGet_GivesLayersAndSettings(t *testing.T) {
	t.Parallel()
	for _, compression := range []string{"", "gzip", "zstd"} {
		registry, image := testimage.NewRegistry(t), withFiles(t, "a", "b", "a", "c", "d", "e")
		image.Compression, image.User, image.WorkingDir, image.Env = compression, "app", "srv", []string{"A=b=c", "junk"}
		ref := registry.Push(t, "one:v1", image)
		var said []string
		r := Request{Reference: ref.Tagged, Progress: func(message string) { said = append(said, message) }}
		got := wantTexts(t, open(t, Options{}), r, "a", "b", "a", "c", "d", "e")
		if got.Reference != ref.Pinned || got.User != "app" || got.WorkingDir != "/srv" || !slices.Equal(got.Env, []string{"A=b=c"}) {
			t.Errorf("got %+v, want %s with its settings", got, ref.Pinned)
		}
		if len(said) < 2 || said[0] != "pulling the image "+ref.Tagged || said[len(said)-1] != "pulled the image "+ref.Tagged {
			t.Errorf("progress = %q, want its start and its end", said)
		}
	}
}

func TestGet_ChoosesThisPlatform(t *testing.T) {
	t.Parallel()
	registry, cache, other := testimage.NewRegistry(t), open(t, Options{}), withFiles(t, "other")
	other.Platform = "linux/s390x"
	for _, images := range [][]testimage.Image{{other}, {other, other}} {
		wantRefused(t, cache, Request{Reference: registry.Push(t, "other", images...).Tagged}, wire.CodeCapabilityUnsupported, "linux/s390x")
	}
	ref := registry.Push(t, "both", other, withFiles(t, "ours"))
	if got := wantTexts(t, cache, Request{Reference: ref.Tagged}, "ours"); got.Reference != ref.Pinned {
		t.Errorf("Reference = %s, want the index's, %s", got.Reference, ref.Pinned)
	}
}

func TestGet_FollowsATagAndOutlivesItsRegistry(t *testing.T) {
	t.Parallel()
	registry, cache := testimage.NewRegistry(t), open(t, Options{})
	old := registry.Push(t, "one", withFiles(t, "old"))
	wantTexts(t, cache, Request{Reference: old.Tagged, Holder: "first"}, "old")
	registry.Push(t, "one", withFiles(t, "new"))
	wantTexts(t, cache, Request{Reference: old.Tagged}, "new")

	registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool { http.NotFound(w, r); return true })
	wantRefused(t, cache, Request{Reference: old.Tagged}, wire.CodeNotFound, old.Tagged)

	registry.Close()
	cache = open(t, Options{Dir: cache.dir()})
	wantTexts(t, cache, Request{Reference: old.Tagged}, "new")
	wantTexts(t, cache, Request{Reference: old.Pinned}, "old")
	wantRefused(t, cache, Request{Reference: registry.Host + "/two"}, wire.CodeProviderUnavailable, "cannot be reached")
	if held, err := cache.Held("first"); err != nil || held.Reference != old.Pinned {
		t.Errorf("Held = %+v, %v; want %s", held, err, old.Pinned)
	}
}

func TestGet_DownloadsALayerOnceHoweverManyAsk(t *testing.T) {
	t.Parallel()
	registry, dir := testimage.NewRegistry(t), open(t, Options{}).dir()
	images := []testimage.Image{withFiles(t, "base", "one"), withFiles(t, "base", "two")}
	var all sync.WaitGroup
	for i := range 12 {
		cache, ref := open(t, Options{Dir: dir, CacheMB: 1}), registry.Push(t, fmt.Sprint("image", i%2), images[i%2])
		all.Go(func() {
			if _, err := cache.Get(t.Context(), Request{Reference: ref.Tagged, Holder: fmt.Sprint(i)}); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for i, l := range append(images[0].Layers, images[1].Layers[1]) {
		if got := downloads(registry, l); got != 1 {
			t.Errorf("layer %d was downloaded %d times, want once", i, got)
		}
	}
}

func TestGet_GivesNobodyWhatAnotherWasAllowedToRead(t *testing.T) {
	t.Parallel()
	registry, secret := testimage.NewRegistry(t), withFiles(t, "secret")
	ref := registry.Push(t, "private", secret)
	registry.RequireBasic("a", "password")
	login := testimage.AuthFile(t, registry.Host, "a", "password")
	cache := open(t, Options{AuthFile: login})
	wantTexts(t, cache, Request{Reference: ref.Tagged, Tenant: "a"}, "secret")

	wantRefused(t, open(t, Options{Dir: cache.dir()}), Request{Reference: ref.Pinned, Tenant: "a"}, wire.CodePermissionDenied, "login")

	// This image names the private layer, and its registry does not have it.
	claim := testimage.Image{Edit: func(config *oci.Image, manifest *oci.Manifest) {
		config.RootFS.DiffIDs = []digest.Digest{digest.FromBytes(secret.Layers[0])}
		manifest.Layers = []oci.Descriptor{{MediaType: oci.MediaTypeImageLayer, Digest: config.RootFS.DiffIDs[0], Size: int64(len(secret.Layers[0]))}}
	}}
	wantRefused(t, cache, Request{Reference: registry.Push(t, "claim", claim).Tagged, Tenant: "b"}, wire.CodeNotFound, "not found")
	wantRefused(t, cache, Request{Reference: testimage.NewRegistry(t).Push(t, "claim", claim).Tagged, Tenant: "a"}, wire.CodeNotFound, "not found")

	registry.Close()
	for _, reference := range []string{ref.Tagged, ref.Pinned} {
		wantRefused(t, cache, Request{Reference: reference, Tenant: "b"}, wire.CodeProviderUnavailable, "cannot be reached")
	}
}

func TestCache_EvictsTheOldestThatNothingHolds(t *testing.T) {
	t.Parallel()
	registry, cache := testimage.NewRegistry(t), open(t, Options{CacheMB: 3})
	tops := map[string]string{}
	get := func(name string) {
		text := strings.Repeat(name, 900<<10)
		ref := registry.Push(t, name, withFiles(t, "base", text))
		tops[name] = wantTexts(t, cache, Request{Reference: ref.Tagged, Holder: name}, "base", text).Layers[1]
	}
	wantKept := func(want string) {
		t.Helper()
		for name, folder := range tops {
			if _, err := os.Stat(folder); (err == nil) != strings.Contains(want, name) {
				t.Fatalf("image %s: %v; want only the images %s kept", name, err, want)
			}
		}
		wantEntries(t, cache, len(want), imagesDir, tagsDir)
		wantEntries(t, cache, len(want)+1, layersDir)
		wantEntries(t, cache, 0, workDir)
	}
	get("a")
	get("b")
	get("c")
	check(t, errors.Join(cache.Release("c"), cache.Release("b"), cache.Release("nobody")))
	wantKept("abc")
	get("d")
	wantKept("abd")
	get("e")
	get("f")
	wantKept("adef")
	check(t, cache.Release("e"))
	wantKept("adf")
	if _, err := cache.Held("e"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Held after Release: error = %v, want %v", err, fs.ErrNotExist)
	}
}

// stall makes the download of a layer wait until resume is called.
func stall(registry *testimage.Registry, l testimage.Layer) (resume func()) {
	resumed := make(chan struct{})
	registry.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if isFor(r, l) {
			select {
			case <-resumed:
			case <-r.Context().Done():
			}
		}
		return false
	})
	return func() { close(resumed) }
}

func awaitEntry(t *testing.T, pattern string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return
		}
	}
	t.Fatalf("%s did not appear", pattern)
}

func TestCache_KeepsWhatIsBeingPulled(t *testing.T) {
	t.Parallel()
	registry, cache, large := testimage.NewRegistry(t), open(t, Options{CacheMB: 1}), strings.Repeat("x", 2<<20)
	image := withFiles(t, large, "top")
	ref, resume := registry.Push(t, "slow", image), stall(registry, image.Layers[1])
	failed := make(chan error, 1)
	go func() {
		_, err := cache.Get(t.Context(), Request{Reference: ref.Tagged, Holder: "slow"})
		failed <- err
	}()
	awaitEntry(t, cache.store.path(layersDir, "*"))
	wantTexts(t, cache, Request{Reference: registry.Push(t, "quick", withFiles(t, "quick")).Tagged}, "quick")

	// One that waits for the pull can give up without ending it.
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := cache.Get(ctx, Request{Reference: ref.Tagged, Progress: func(string) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("Get error = %v, want %v", err, context.Canceled)
	}
	resume()
	check(t, <-failed)
}

func TestGet_RecoversFromAKilledPull(t *testing.T) {
	t.Parallel()
	if dir, reference, ok := strings.Cut(os.Getenv("SANDYARD_TEST_PULL"), " "); ok {
		_, err := open(t, Options{Dir: dir}).Get(t.Context(), Request{Reference: reference})
		t.Fatalf("the pull ended: %v", err)
	}
	registry, cache := testimage.NewRegistry(t), open(t, Options{})
	files := []testimage.File{{Name: "first"}}
	for i := range 1000 {
		files = append(files, testimage.File{Name: fmt.Sprint(i)})
	}
	image := withFiles(t, "bottom", "middle", "top")
	image.Layers[1] = testimage.Files(t, append(files, testimage.File{Name: "text", Body: "middle"})...)
	ref, resume := registry.Push(t, "one", image), stall(registry, image.Layers[2])
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "SANDYARD_TEST_PULL="+cache.dir()+" "+ref.Tagged)
	check(t, child.Start())
	awaitEntry(t, cache.store.path(layersDir, "*"))
	// The kill most likely comes within the middle layer. This stands for what it leaves, in case it does not.
	check(t, os.MkdirAll(cache.store.path(workDir, "key.1", rootName, "half"), 0o700))
	check(t, child.Process.Kill())
	_ = child.Wait()

	resume()
	wantTexts(t, cache, Request{Reference: ref.Tagged}, "bottom", "middle", "top")
	wantEntries(t, cache, 0, workDir, locksDir)
	if got := downloads(registry, image.Layers[0]); got != 1 {
		t.Errorf("the finished layer was downloaded %d times, want once", got)
	}
}

func TestGet_KeepsNothingOfABadImage(t *testing.T) {
	t.Parallel()
	type edit = func(*oci.Image, *oci.Manifest)
	for name, c := range map[string]struct {
		edit  edit
		code  wire.Code
		words string
	}{
		"wrong diff id":    {func(c *oci.Image, _ *oci.Manifest) { c.RootFS.DiffIDs[1] = digest.FromString("x") }, wire.CodeInvalidRequest, "layer 2"},
		"missing diff id":  {func(c *oci.Image, _ *oci.Manifest) { c.RootFS.DiffIDs = nil }, wire.CodeInvalidRequest, "2 layers"},
		"path as a digest": {func(_ *oci.Image, m *oci.Manifest) { m.Layers[1].Digest = "sha256:../x" }, wire.CodeInvalidRequest, "not a digest"},
		"negative size":    {func(_ *oci.Image, m *oci.Manifest) { m.Layers[1].Size = -1 }, wire.CodeInvalidRequest, "negative"},
		"missing layer":    {func(_ *oci.Image, m *oci.Manifest) { m.Layers[1].Digest = digest.FromString("x") }, wire.CodeNotFound, "not found"},
		"artifact":         {func(_ *oci.Image, m *oci.Manifest) { m.Config.MediaType = "text/plain" }, wire.CodeInvalidRequest, "not a container image"},
		"NUL":              {func(c *oci.Image, _ *oci.Manifest) { c.Config.Env = []string{"A=\x00"} }, wire.CodeInvalidRequest, "NUL"},
		"large variables":  {func(c *oci.Image, _ *oci.Manifest) { c.Config.Env = []string{strings.Repeat("=", 64<<10+1)} }, wire.CodeTooLarge, "64 KiB"},
		"large download":   {func(_ *oci.Image, m *oci.Manifest) { m.Layers[1].Size = 32 << 30 }, wire.CodeTooLarge, "32 GiB"},
		"large manifest":   {func(_ *oci.Image, m *oci.Manifest) { m.ArtifactType = strings.Repeat("x", 4<<20) }, wire.CodeTooLarge, "4 MiB"},
		"many layers":      {func(_ *oci.Image, m *oci.Manifest) { m.Layers = slices.Repeat(m.Layers, 64) }, wire.CodeTooLarge, "limit is 127"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cache, image := open(t, Options{}), withFiles(t, "good", "bad")
			image.Edit = c.edit
			wantRefused(t, cache, Request{Reference: testimage.NewRegistry(t).Push(t, "bad", image).Tagged}, c.code, c.words)
			wantEmpty(t, cache)
		})
	}
}

func TestGet_RefusesALayerThatExpandsTooFar(t *testing.T) {
	t.Parallel()
	var bomb bytes.Buffer
	check(t, tar.NewWriter(&bomb).WriteHeader(&tar.Header{Name: "zeros", Size: 1<<30 + 1}))
	cache, image := open(t, Options{}), withFiles(t, "good")
	image.Layers = append(image.Layers, bomb.Bytes())
	wantRefused(t, cache, Request{Reference: testimage.NewRegistry(t).Push(t, "bomb", image).Tagged}, wire.CodeTooLarge, "200 times")
	wantEmpty(t, cache)
}

func TestGet_LeavesNothingOnAFullDisk(t *testing.T) {
	t.Parallel()
	if !testmounts.Own(t) {
		return
	}
	disk := t.TempDir()
	check(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=8m"))
	defer func() { check(t, unix.Unmount(disk, unix.MNT_DETACH)) }()
	registry, cache := testimage.NewRegistry(t), open(t, Options{Dir: disk})
	// The first does not fit as a download, and the second once it is unpacked.
	for _, compression := range []string{"", "gzip"} {
		image := withFiles(t, strings.Repeat("x", 9<<20))
		image.Compression = compression
		wantRefused(t, cache, Request{Reference: registry.Push(t, "large", image).Tagged}, wire.CodeProviderUnavailable, "disk is full")
		wantEmpty(t, cache)
	}
}

func TestCache_WithoutRoot(t *testing.T) {
	t.Parallel()
	for _, mode := range []testids.Mode{testids.Subuid, testids.OneID} {
		testids.Run(t, mode, "^TestCache_Evicts|^TestGet_Recovers")
	}
}
