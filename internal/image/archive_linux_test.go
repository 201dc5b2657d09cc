package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/image"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/internal/testing/testtree"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func noError(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// A layerMap keeps layers as plain tars.
type layerMap map[wire.SHA256][]byte

func (m layerMap) add(_ context.Context, plain io.Reader) (wire.Layer, error) {
	data, err := io.ReadAll(plain)
	sum := sha256.Sum256(data)
	m[sum] = data
	return wire.Layer{Digest: sum, DiffID: sum, Size: int64(len(data))}, err
}

func (m layerMap) open(_ context.Context, layer wire.Layer) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(m[layer.Digest])), nil
}

func (m layerMap) of(t testing.TB, files map[string]string) []wire.Layer {
	layer, err := m.add(t.Context(), bytes.NewReader(tarOfFiles(t, files)))
	noError(t, err)
	return []wire.Layer{layer}
}

func (m layerMap) export(t testing.TB, s image.Snapshot) []byte {
	var archive bytes.Buffer
	s.Architecture = runtime.GOARCH
	noError(t, image.Archives{}.Export(t.Context(), &archive, image.Export{Snapshot: s, ID: "snap-1", Open: m.open}))
	return archive.Bytes()
}

func (m layerMap) importing(t testing.TB, archive []byte, permitted bool) (image.Snapshot, error) {
	return image.Archives{}.Import(t.Context(), bytes.NewReader(archive), image.Import{Add: m.add, Permits: func(string) bool { return permitted }})
}

func (m layerMap) unpack(t testing.TB, folder string, layers []wire.Layer) string {
	for _, layer := range layers {
		noError(t, changes.UnpackBlob(t.Context(), bytes.NewReader(m[layer.Digest]), digest.Digest(layer.DiffID.String()), wholeFolder(folder)))
	}
	return folder
}

func wholeFolder(path string) changes.Tree {
	return changes.Tree{Folders: []changes.Folder{{Path: path}}, Owners: changes.Owners{AgentOnly: true}}
}

func tarOfFiles(t testing.TB, files map[string]string) []byte {
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
	}
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	noError(t, out.AddFS(tree), out.Close())
	return archive.Bytes()
}

func dockerSave(t testing.TB, layer, claimed []byte) []byte {
	config, err := json.Marshal(oci.Image{
		Platform: oci.Platform{OS: "linux", Architecture: runtime.GOARCH}, Config: oci.ImageConfig{User: "app"},
		RootFS: oci.RootFS{DiffIDs: []digest.Digest{digest.FromBytes(claimed)}},
	})
	noError(t, err)
	return tarOfFiles(t, map[string]string{"manifest.json": `[{"Config": "c.json", "Layers": ["1/layer.tar"]}]`, "c.json": string(config), "1/layer.tar": string(layer)})
}

func TestImport_OfAnExportEqualsTheOriginal(t *testing.T) {
	t.Parallel()
	draw := func(t *rapid.T) []testtree.Edits {
		return []testtree.Edits{testtree.Draw(t, 30), testtree.Draw(t, 10), testtree.Draw(t, 10), testtree.Draw(t, 10)}
	}
	for _, rounds := range testproperty.Cases(t, 5, draw) {
		volume, layers := t.TempDir(), layerMap{}
		var original image.Snapshot
		var index changes.Index
		for i, edits := range rounds {
			folder := filepath.Join(volume, []string{"home", "workspace"}[i%2])
			noError(t, os.MkdirAll(folder, 0o700))
			edits.Apply(folder)
			var plain bytes.Buffer
			packed, err := changes.Pack(t.Context(), &plain, wholeFolder(volume), index)
			layer, addErr := layers.add(t.Context(), &plain)
			noError(t, err, addErr)
			original.Tree.Volume, index = append(original.Tree.Volume, layer), packed.Index
		}
		elsewhere := layerMap{}
		got, err := elsewhere.importing(t, layers.export(t, original), false)
		noError(t, err)
		if got.Tree.Root != nil || got.Config != nil {
			t.Errorf("the import is %+v, want only a volume", got)
		}
		testtree.RequireSame(t, testtree.Describe(t, elsewhere.unpack(t, t.TempDir(), got.Tree.Volume)), testtree.Describe(t, volume))
	}
}

func TestImport_BelievesABaseOnlyIfThePolicyAndTheRegistryDo(t *testing.T) {
	t.Parallel()
	registry, layers := testimage.NewRegistry(t), layerMap{}
	push := func(text string) testimage.Ref {
		return registry.Push(t, "task:v1", testimage.Image{Layers: []testimage.Layer{tarOfFiles(t, map[string]string{"base": text})}, User: "app"})
	}
	named := registry.Host + "/task:v1"
	original := image.Snapshot{
		Image: push("1").Pinned, Named: named, Chosen: true,
		Tree: wire.Tree{Root: layers.of(t, map[string]string{"installed": "2"}), Volume: layers.of(t, map[string]string{"workspace/f": "3"})},
	}
	archive := layers.export(t, original)
	expect := func(when string, permitted bool, wantImage, wantNamed string, rootLayers int) image.Snapshot {
		t.Helper()
		got, err := layers.importing(t, archive, permitted)
		noError(t, err)
		if got.Image != wantImage || got.Named != wantNamed || len(got.Tree.Root) != rootLayers || len(got.Tree.Volume) != 1 || got.Config.User != "app" {
			t.Errorf("%s the import is %+v, want %q named %q beneath %d layers", when, got, wantImage, wantNamed, rootLayers)
		}
		return got
	}
	expect("with the base permitted", true, original.Image, named, 1)

	asked := len(registry.Requests())
	whole := expect("with the base forbidden", false, "", "", 2)
	if got := registry.Requests()[asked:]; len(got) > 0 {
		t.Errorf("a forbidden registry was asked %q", got)
	}
	root := layers.unpack(t, t.TempDir(), append(layers.of(t, map[string]string{"of-the-profile": ""}), whole.Tree.Root...))
	if got, want := namesIn(t, root), []string{"base", "installed"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the root has %q, want %q", got, want)
	}

	other := push("other").Pinned
	expect("once the tag has moved", true, original.Image, original.Image, 1)
	forged := reSigned(t, archive, original.Image, other)
	if got, err := layers.importing(t, forged, true); err != nil || got.Image != "" {
		t.Errorf("with another image's name the import is %+v, %v; want no base", got, err)
	}
	registry.Close()
	expect("with no registry", true, "", "", 2)
}

func namesIn(t *testing.T, folder string) (names []string) {
	entries, err := os.ReadDir(folder)
	noError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// reSigned changes an export's manifest, and gives it the digest that it then has.
func reSigned(t *testing.T, archive []byte, from, to string) []byte {
	files := map[string]string{}
	for in := tar.NewReader(bytes.NewReader(archive)); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		data, readErr := io.ReadAll(in)
		noError(t, err, readErr)
		files[h.Name] = string(data)
	}
	var index oci.Index
	noError(t, json.Unmarshal([]byte(files["index.json"]), &index))
	was := index.Manifests[0].Digest.Encoded()
	manifest := strings.ReplaceAll(files["blobs/sha256/"+was], from, to)
	files["blobs/sha256/"+digest.FromString(manifest).Encoded()] = manifest
	files["index.json"] = strings.ReplaceAll(files["index.json"], was, digest.FromString(manifest).Encoded())
	return tarOfFiles(t, files)
}

func TestImport_TakesOrdinaryImages(t *testing.T) {
	t.Parallel()
	layer, files := tarOfFiles(t, map[string]string{"program": "1"}), map[string]string{}
	manifest := testimage.Build(t, func(d oci.Descriptor, data []byte) { files["blobs/sha256/"+d.Digest.Encoded()] = string(data) },
		testimage.Image{Platform: "linux/s390x"}, testimage.Image{Layers: []testimage.Layer{layer}, User: "app", Compression: "zstd"})
	index, err := json.Marshal(oci.Index{Manifests: []oci.Descriptor{manifest}})
	noError(t, err)
	files["index.json"] = "\ufeff" + string(index)
	for name, archive := range map[string][]byte{"a layout": tarOfFiles(t, files), "docker save": dockerSave(t, layer, layer)} {
		layers := layerMap{}
		got, err := layers.importing(t, archive, true)
		noError(t, err)
		if root := namesIn(t, layers.unpack(t, t.TempDir(), got.Tree.Root)); got.Config.User != "app" || !reflect.DeepEqual(root, []string{"program"}) {
			t.Errorf("%s gives %q and %+v, want the program and its user", name, root, got.Config)
		}
	}
}

func TestImport_RefusesBadArchives(t *testing.T) {
	t.Parallel()
	layers := layerMap{}
	export := layers.export(t, image.Snapshot{Tree: wire.Tree{Volume: layers.of(t, map[string]string{"workspace/f": "1"})}})
	altered := bytes.Clone(export)
	altered[540] ^= 1
	withHeader := func(h tar.Header) []byte {
		var layer bytes.Buffer
		noError(t, tar.NewWriter(&layer).WriteHeader(&h))
		return dockerSave(t, layer.Bytes(), layer.Bytes())
	}
	for want, archive := range map[string][]byte{
		"neither index.json nor":    nil,
		"not a whole tar":           export[:530],
		"digest or its size":        altered,
		"once decompressed":         dockerSave(t, tarOfFiles(t, map[string]string{"a": "1"}), nil),
		"leads outside":             withHeader(tar.Header{Name: "../a"}),
		"unexpected EOF":            withHeader(tar.Header{Name: "a", Size: 10}),
		"unpacks to more than":      withHeader(tar.Header{Name: "a", Size: 1 << 50}),
		"exactly one image":         tarOfFiles(t, map[string]string{"manifest.json": `[{}, {}]`}),
		`lacks the file "../c"`:     tarOfFiles(t, map[string]string{"manifest.json": `[{"Config": "../c"}]`}),
		"is built for the platform": tarOfFiles(t, map[string]string{"manifest.json": `[{"Config": "c"}]`, "c": `{"os": "windows"}`}),
	} {
		if _, err := layers.importing(t, archive, true); wire.CodeOf(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("Import returned %v, want a code and %q", err, want)
		}
	}
	broken := wire.Errorf(wire.CodeFleetUnavailable, "the sender went away")
	if _, err := (image.Archives{}).Import(t.Context(), io.MultiReader(bytes.NewReader(export), iotest.ErrReader(broken)), image.Import{}); !errors.Is(err, broken) {
		t.Errorf("Import of a broken upload returned %v, want %v", err, broken)
	}
}

func FuzzImport(f *testing.F) {
	layers := layerMap{}
	layer := tarOfFiles(f, map[string]string{"a/.wh.b": ""})
	f.Add(layers.export(f, image.Snapshot{Tree: wire.Tree{Volume: layers.of(f, map[string]string{"home/f": "1"})}}), false)
	f.Add(dockerSave(f, layer, layer), false)
	f.Add(layer, true)
	f.Fuzz(func(t *testing.T, data []byte, isLayer bool) {
		if isLayer {
			data = dockerSave(t, data, data)
		}
		if _, err := (layerMap{}).importing(t, data, false); err != nil && wire.CodeOf(err) == "" {
			t.Errorf("Import returned %v, want an error with a code", err)
		}
	})
}

func TestExport_HidesOfARootOnlyWhatItsVolumeDid(t *testing.T) {
	t.Parallel()
	layers := layerMap{}
	root := layers.of(t, map[string]string{"tmp/root": "", "home/agent/root": "", "workspace/root": ""})
	var empty bytes.Buffer
	out := tar.NewWriter(&empty)
	for _, name := range []string{"home", "tmp", "workspace"} {
		noError(t, out.WriteHeader(changes.Entry{Kind: changes.Dir, Path: name, Mode: 0o755}.Header()))
	}
	noError(t, out.Close())
	bottom, err := layers.add(t.Context(), &empty)
	noError(t, err)
	for file, want := range map[string][][]string{"workspace/own": {{"root"}, {"root"}, {"own"}}, "home/own": {{"root"}, {"own"}, nil}} {
		volume := append([]wire.Layer{bottom}, layers.of(t, map[string]string{file: ""})...)
		archive := layers.export(t, image.Snapshot{Tree: wire.Tree{Root: root, Volume: volume}})
		// Without its marks, an export is imported as any image is.
		plain, err := layers.importing(t, reSigned(t, archive, `"sandyard.part":"volume"`, `"sandyard.part":"other!"`), false)
		noError(t, err)
		top := layers.unpack(t, t.TempDir(), plain.Tree.Root)
		if got := [][]string{namesIn(t, top+"/tmp"), namesIn(t, top+"/home/agent"), namesIn(t, top+"/workspace")}; !reflect.DeepEqual(got, want) {
			t.Errorf("with %s in the volume, /tmp, the home and the workspace have %q, want %q", file, got, want)
		}
	}
}
