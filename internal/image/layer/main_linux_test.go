package layer

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/testing/testids"
)

// TestRootless runs the tests with an underscore in their names again, under the other kinds of ids.
func TestRootless(t *testing.T) {
	t.Parallel()
	for _, mode := range []testids.Mode{testids.Subuid, testids.OneID} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			testids.Run(t, mode, "_")
		})
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An entry is a header and its content.
type entry struct {
	tar.Header
	body string
}

func file(name, body string) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(body))}, body}
}

func node(kind byte, name, link string) entry {
	return entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: 0o755}}
}

func folder(name string) entry           { return node(tar.TypeDir, name, "") }
func symlink(name, target string) entry  { return node(tar.TypeSymlink, name, target) }
func hardLink(name, target string) entry { return node(tar.TypeLink, name, target) }

func (e entry) owned(id int, mode int64) entry {
	e.Uid, e.Gid, e.Mode = id, id, mode
	return e
}

func (e entry) with(attribute, value string) entry {
	e.PAXRecords = map[string]string{"SCHILY.xattr." + attribute: value}
	return e
}

func tarOf(t testing.TB, entries ...entry) []byte {
	t.Helper()
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, e := range entries {
		must(t, w.WriteHeader(&e.Header))
		_, err := w.Write([]byte(e.body))
		must(t, err)
	}
	must(t, w.Close())
	return b.Bytes()
}

// A stack is some layers in a folder of their own.
type stack struct {
	t      *testing.T
	ids    IDs
	dir    string
	layers []string
}

func newStack(t *testing.T) *stack {
	t.Helper()
	s := &stack{t: t, ids: FindIDs(t.Context()), dir: filepath.Join(t.TempDir(), "a:b,c")}
	must(t, os.MkdirAll(s.scratch(), 0o700))
	t.Cleanup(func() { must(t, s.ids.Remove(context.Background(), s.dir)) })
	return s
}

func (s *stack) scratch() string { return filepath.Join(s.dir, "scratch") }

// next describes a plain tar as the next layer.
func (s *stack) next(plain []byte) Layer {
	return Layer{
		Blob: bytes.NewReader(plain), Digest: digest.FromBytes(plain), DiffID: digest.FromBytes(plain),
		Parents: s.layers, Dir: filepath.Join(s.dir, fmt.Sprint(len(s.layers))), Scratch: s.scratch(),
	}
}

// apply also checks that nothing is left but a layer that succeeded.
func (s *stack) apply(ctx context.Context, l Layer) (Usage, error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	usage, err := Apply(ctx, s.ids, l)
	if _, missing := os.Lstat(l.Dir); (missing == nil) != (err == nil) {
		s.t.Errorf("Apply returned %v, and looking for its folder %v", err, missing)
	}
	if left, err := os.ReadDir(l.Scratch); err != nil || len(left) > 0 {
		s.t.Errorf("the scratch folder holds %v (%v)", left, err)
	}
	if err == nil {
		s.layers = append(s.layers, l.Dir)
	}
	return usage, err
}

func (s *stack) add(entries ...entry) string {
	s.t.Helper()
	l := s.next(tarOf(s.t, entries...))
	_, err := s.apply(s.t.Context(), l)
	must(s.t, err)
	return l.Dir
}

// describe lists a tree with a line for each entry: its name, mode and owner, and its content or target.
func describe(top string) (string, error) {
	var lines []string
	err := fs.WalkDir(os.DirFS(top), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		var stat syscall.Stat_t
		if err := syscall.Lstat(top+"/"+name, &stat); err != nil {
			return err
		}
		var content string
		if d.Type().IsRegular() {
			var data []byte
			data, err = os.ReadFile(top + "/" + name)
			content = string(data)
		} else if d.Type() == fs.ModeSymlink {
			content, err = os.Readlink(top + "/" + name)
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %o %d:%d %s", name, stat.Mode&^unix.S_IFMT, stat.Uid, stat.Gid, content)))
		return err
	})
	return strings.Join(lines, "\n"), err
}
