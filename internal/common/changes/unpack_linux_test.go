package changes_test

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/changes"
	"github.com/sandyard-project/sandyard/internal/testing/testtree"
)

func tarOf(t testing.TB, headers ...tar.Header) []byte {
	var layer bytes.Buffer
	out := tar.NewWriter(&layer)
	for _, h := range headers {
		must(t, out.WriteHeader(&h))
	}
	must(t, out.Close())
	return layer.Bytes()
}

func symlink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func hardLink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target, Mode: 0o777}
}

// unpackBesideAVictim unpacks with no confinement, and requires that the folder beside the target stays as it is.
func unpackBesideAVictim(t *testing.T, layer func(outside string) []byte) error {
	top := t.TempDir()
	t.Cleanup(func() { must(t, archive.Empty(top)) })
	must(t, write(top+"/outside/victim", "safe"), os.Mkdir(top+"/in", 0o755))
	before, tree := testtree.Describe(t, top+"/outside"), workspace(top+"/in")
	tree.Owners.AgentOnly, tree.Limits = true, changes.Limits{Bytes: 1 << 20, Entries: 100}
	err := changes.Unpack(t.Context(), bytes.NewReader(layer(top+"/outside")), tree)
	testtree.RequireSame(t, testtree.Describe(t, top+"/outside"), before)
	return err
}

func hostileLayers(t testing.TB, outside string) (valid, invalid [][]byte) {
	const link = "workspace/link"
	valid = [][]byte{
		tarOf(t, symlink(link, outside), tar.Header{Name: link + "/victim"}),
		tarOf(t, symlink(link, outside), tar.Header{Name: link + "/.wh..wh..opq"}),
		tarOf(t, symlink(link, outside+"/victim"), hardLink("workspace/b", link)),
		tarOf(t, tar.Header{Name: link + "/", Mode: 0o777}, symlink(link, outside)),
		tarOf(t, tar.Header{Name: "outside/victim"}, tar.Header{Name: ".wh.outside"}),
	}
	invalid = [][]byte{
		tarOf(t, symlink(link, "../outside"), tar.Header{Name: link + "/.wh.victim"}),
		tarOf(t, symlink(link, outside), hardLink("workspace/b", link+"/victim")),
		tarOf(t, hardLink(link, "workspace/../outside/victim")),
		tarOf(t, symlink("workspace", outside)),
		tarOf(t, tar.Header{Name: link, PAXRecords: map[string]string{"SANDYARD.path": "workspace/../../outside/victim"}}),
	}
	return valid, invalid
}

func TestUnpack_ChangesNothingOutside(t *testing.T) {
	t.Parallel()
	valid, invalid := hostileLayers(t, "/")
	for i := range len(valid) + len(invalid) {
		var want error
		if i >= len(valid) {
			want = changes.ErrInvalid
		}
		err := unpackBesideAVictim(t, func(outside string) []byte {
			valid, invalid := hostileLayers(t, outside)
			return slices.Concat(valid, invalid)[i]
		})
		if !errors.Is(err, want) {
			t.Errorf("layer %d: Unpack returned %v, want %v", i, err, want)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	valid, invalid := hostileLayers(f, "../outside")
	for _, layer := range slices.Concat(valid, invalid) {
		f.Add(layer)
	}
	f.Fuzz(func(t *testing.T, layer []byte) {
		err := unpackBesideAVictim(t, func(string) []byte { return layer })
		if err != nil && !errors.Is(err, changes.ErrInvalid) && !errors.Is(err, changes.ErrTooLarge) {
			t.Errorf("Unpack returned %v, want it to blame the layer", err)
		}
	})
}

// Whatever an index says, Pack refuses it or writes a valid layer.
func FuzzIndex(f *testing.F) {
	tree := workspace(f.TempDir())
	must(f, write(tree.Folders[0].Path+"/a/b", "1"))
	index, err := changes.Scan(f.Context(), tree)
	must(f, err)
	f.Add([]byte(index[:len(index)-crc32.Size]))
	f.Fuzz(func(t *testing.T, body []byte) {
		var layer bytes.Buffer
		_, err := changes.Pack(t.Context(), &layer, tree, binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body)))
		for in := changes.NewReader(&layer, changes.Limits{}); err == nil; {
			_, err = in.Next()
		}
		if !errors.Is(err, changes.ErrIndex) && !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want %v or a whole layer", err, changes.ErrIndex)
		}
	})
}
