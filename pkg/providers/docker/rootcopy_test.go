package docker

import (
	"archive/tar"
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/system"

	"github.com/sandyard-project/sandyard/internal/guest"
)

func archiveOf(t testing.TB, headers ...*tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, h := range headers {
		if err := w.WriteHeader(h); err != nil {
			t.Fatal(err)
		}
		_, _ = w.Write(make([]byte, h.Size))
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

// shifted returns the entries that shiftArchive wrote, even if it failed.
func shifted(archive []byte) (headers []*tar.Header, _ error) {
	var out bytes.Buffer
	failure := shiftArchive(&out, bytes.NewReader(archive))
	for r := tar.NewReader(&out); ; {
		h, err := r.Next()
		if err != nil {
			return headers, failure
		}
		headers = append(headers, h)
	}
}

func awkwardArchive(t testing.TB) []byte {
	return archiveOf(t,
		&tar.Header{Name: "bin/su", Mode: 0o4755, Size: 600, Uname: "root", PAXRecords: map[string]string{
			"SCHILY.xattr.security.capability": "kept", "SCHILY.xattr.trusted.overlay.redirect": "/etc",
		}},
		&tar.Header{Name: "../whole", Typeflag: tar.TypeLink, Linkname: "../../bin/su", Uid: 65535, Gid: 65536},
		&tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "/bin/su", Uid: 1000},
		&tar.Header{Name: "whiteout", Typeflag: tar.TypeChar},
		&tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Devmajor: 8},
	)
}

func TestShiftArchive_LeavesNothingOfRootsAndNothingOutside(t *testing.T) {
	t.Parallel()
	headers, err := shifted(awkwardArchive(t))
	var got []string
	for _, h := range headers {
		got = append(got, fmt.Sprintf("%s>%s %o %d:%d%s %d %v", h.Name, h.Linkname, h.Mode, h.Uid, h.Gid, h.Uname, h.Size, attributes(h)))
	}
	want := []string{
		"files> 755 2000000000:2000000000 0 []",
		"files/bin/su> 4755 2000000000:2000000000 600 [security.capability]",
		"files/whole>files/bin/su 0 2000065535:2000065534 0 []",
		"files/link>/bin/su 0 2000001000:2000000000 0 []",
		"whole> 444 0:0 0 []",
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q (%v)\nwant %q", got, err, want)
	}
}

func attributes(h *tar.Header) (names []string) {
	for record := range h.PAXRecords {
		if name, ok := strings.CutPrefix(record, "SCHILY.xattr."); ok {
			names = append(names, name)
		}
	}
	return names
}

func TestShiftArchive_DoesNotMarkAnExportThatBrokeOff(t *testing.T) {
	t.Parallel()
	whole := archiveOf(t, &tar.Header{Name: "a", Size: 512}, &tar.Header{Name: "b", Size: 512})
	for _, length := range []int{0, 100, 512, 1024, 2048} {
		headers, err := shifted(whole[:length])
		if err == nil || slices.ContainsFunc(headers, func(h *tar.Header) bool { return h.Name == copyMark }) {
			t.Errorf("%d bytes of %d made a whole copy (%v)", length, len(whole), err)
		}
	}
}

func FuzzShiftHeader(f *testing.F) {
	f.Add(awkwardArchive(f))
	f.Fuzz(func(t *testing.T, archive []byte) {
		for r := tar.NewReader(bytes.NewReader(archive)); ; {
			h, err := r.Next()
			if err != nil {
				return
			}
			if h = shiftHeader(h); h != nil && (!strings.HasPrefix(h.Name+"/", copyFiles+"/") || min(h.Uid, h.Gid) < guest.FirstNestedID) {
				t.Errorf("the copy would have %+v", h)
			}
		}
	})
}

func TestLacksForRoot_NamesAnEngineWithFewIDs(t *testing.T) {
	t.Parallel()
	for option, want := range map[string]string{"name=apparmor": "<nil>", "name=rootless": "a rootless engine", "name=userns": "userns-remap"} {
		if got := fmt.Sprint(lacksForRoot(system.Info{SecurityOptions: []string{option}}, false)); !strings.Contains(got, want) {
			t.Errorf("with %s: %s, want %s", option, got, want)
		}
	}
}
