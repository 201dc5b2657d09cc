package changes_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/sandyard-project/sandyard/internal/common/changes"
)

// The tree is wide enough for its folders to be checked side by side.
func TestPack_FindsOneChangeAmongUnchangedFolders(t *testing.T) {
	t.Parallel()
	from := t.TempDir()
	for i := range 300 {
		must(t, write(fmt.Sprintf("%s/%d/%d/%d", from, i/100, i/10, i), "x"))
	}
	must(t, os.Link(from+"/0/0/0", from+"/2/29/twin"))
	index, err := changes.Scan(t.Context(), workspace(from))
	must(t, err)
	for _, step := range []struct {
		edit func() error
		want []string
	}{
		{func() error { return nil }, nil},
		{func() error { return os.WriteFile(from+"/1/15/155", []byte("y"), 0o600) }, []string{"1/15/155"}},
		{func() error { return os.Chmod(from+"/0/9/99", 0o400) }, []string{"0/9/99"}},
		{func() error { return write(from+"/2/20/new", "x") }, []string{"2/20/new"}},
		{func() error { return os.Remove(from + "/1/10/100") }, []string{"1/10/.wh.100"}},
		{func() error { return os.Rename(from+"/2/29/twin", from+"/2/29/other") }, []string{"0/0/0", "2/29/.wh.twin", "2/29/other"}},
		{func() error { return nil }, nil},
	} {
		must(t, step.edit())
		var layer bytes.Buffer
		packed, err := changes.Pack(t.Context(), &layer, workspace(from), index)
		must(t, err)
		index = packed.Index
		var got []string
		files := tar.NewReader(&layer)
		for header, err := files.Next(); !errors.Is(err, io.EOF); header, err = files.Next() {
			must(t, err)
			if header.Typeflag != tar.TypeDir {
				got = append(got, header.Name[len("workspace/"):])
			}
		}
		if !slices.Equal(got, step.want) {
			t.Errorf("the layer has %q, want %q", got, step.want)
		}
	}

	// What is passed over still counts.
	small := workspace(from)
	small.Limits.Entries = 340
	for i := range 10 {
		must(t, write(fmt.Sprint(from, "/more", i), "x"))
	}
	if _, err := changes.Pack(t.Context(), io.Discard, small, index); !errors.Is(err, changes.ErrTooLarge) {
		t.Errorf("345 entries under a limit of 340 give %v", err)
	}
}
