package archive

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

// A meddler makes a change when the archive so far holds a text.
type meddler struct {
	bytes.Buffer
	at     string
	change func()
}

func (m *meddler) Write(p []byte) (int, error) {
	if m.change != nil && bytes.Contains(p, []byte(m.at)) {
		m.change()
		m.change = nil
	}
	return m.Buffer.Write(p)
}

func TestPack_GoesOnWhenTheFolderChanges(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		at     string
		change func(*os.Root) error
		want   string
	}{
		"a file is removed":   {"first", func(r *os.Root) error { return r.Remove("last") }, "first 644 1, sub/ 755, sub/f 644 2"},
		"a folder is removed": {"sub/", func(r *os.Root) error { return r.RemoveAll("sub") }, "first 644 1, last 644 3, sub/ 755"},
		"a folder becomes a file": {
			"sub/", func(r *os.Root) error { return errors.Join(r.RemoveAll("sub"), r.Rename("last", "sub")) }, "first 644 1, last 644 3, sub/ 755",
		},
		"an open file is emptied": {"first", func(r *os.Root) error { return r.WriteFile("first", nil, 0) }, "first 644 1, last 644 3, sub/ 755, sub/f 644 2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := tree(t, "first 644 1", "last 644 3", "sub/f 644 2"), tree(t)
			packed := &meddler{at: c.at, change: func() { must(t, c.change(from)) }}
			must(t, errOf(Pack(packed, from, PackOptions{})))
			must(t, errOf(Unpack(packed, to, 1<<20, UnpackOptions{})))
			wantTree(t, to, strings.Split(c.want, ", ")...)
		})
	}
}

func TestPack_MakesOnlyALinkIntoTheFolderRelative(t *testing.T) {
	t.Parallel()
	from, to := tree(t, "a -> /w/l/x", "d/b -> /w/l", "d/c -> /w/l/d/y", "e -> /w/lx", "f -> /w/l/a/../x"), tree(t)
	var packed bytes.Buffer
	must(t, errOf(Pack(&packed, from, PackOptions{Paths: []string{"/w/l"}})))
	must(t, errOf(Unpack(&packed, to, 1<<20, UnpackOptions{})))
	wantTree(t, to, "a -> x", "d/ 755", "d/b -> ..", "d/c -> y", "e -> /w/lx", "f -> /w/l/a/../x")
}

func FuzzSparseWriter(f *testing.F) {
	hole := make([]byte, 2*blockBytes+1)
	f.Add(slices.Concat([]byte("a"), hole, []byte("b"), hole), uint16(5000))
	f.Add(slices.Concat(hole, []byte("b\x00")), uint16(0))
	f.Fuzz(func(t *testing.T, content []byte, piece uint16) {
		file, err := tree(t).Create("f")
		must(t, err)
		defer file.Close()
		w := &SparseWriter{File: file}
		for part := range slices.Chunk(content, int(piece)+1) {
			must(t, errOf(w.Write(part)))
		}
		if got, err := io.ReadAll(file); !bytes.Equal(got, content) {
			t.Errorf("the file has %d bytes, %v; want the %d that were written", len(got), err, len(content))
		}
	})
}
