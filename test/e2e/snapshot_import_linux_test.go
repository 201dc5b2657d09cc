package e2e

import (
	"archive/tar"
	"encoding/json"
	"strings"
	"testing"
	"testing/fstest"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandyard-project/sandyard/internal/testing/testids"
	"github.com/sandyard-project/sandyard/internal/testing/testimage"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

func TestImport_RunsAnOrdinaryImageOnlyWithAWritableRoot(t *testing.T) {
	t.Parallel()
	testids.NeedRoot(t, "this test's writable root takes root")
	files := fstest.MapFS{}
	manifest := testimage.Build(t, func(d oci.Descriptor, data []byte) {
		files["blobs/sha256/"+d.Digest.Encoded()] = &fstest.MapFile{Data: data}
	}, testimage.Image{
		Layers: []testimage.Layer{testimage.Shell(t), testimage.Files(t, testimage.File{Name: "workspace/seed", Body: "seed\n"})},
		Env:    []string{"OF_THE_IMAGE=yes"},
	})
	index, err := json.Marshal(oci.Index{Manifests: []oci.Descriptor{manifest}})
	check(t, err)
	files["index.json"] = &fstest.MapFile{Data: index}
	var archive strings.Builder
	out := tar.NewWriter(&archive)
	check(t, out.AddFS(files))
	check(t, out.Close())

	f := providertest.NewFleet(t, binDir, "profiles:\n  default: {}\n  root: {policy: {writable_root: true, images: [registry.invalid/*]}}\n")
	f.Submit(t, "snapshot", "import", writeFile(t, t.TempDir(), "image.tar", archive.String()), "--name", "imported").WantStatus(0)
	f.Submit(t, "run", "--from", "imported", "true").WantStatus(125).WantInStderr("writable_root")
	f.Submit(t, "run", "--profile", "root", "--from", "imported", "read line < /workspace/seed; echo $line $OF_THE_IMAGE").Want(0, "seed yes\n")
}
