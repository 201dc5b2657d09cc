package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"
)

// A folder that holds a file cannot be removed, just as a cgroup that holds a process.
func TestSweep_RemovesOnlyOldEmptyGroupsOfTheName(t *testing.T) {
	t.Parallel()
	parent, now := t.TempDir(), time.Now()
	var errs []error
	for _, dir := range []string{"our-old/guest", "our-old/jobs", "our-half", "our-new/guest", "our-busy/guest/process", "our-busy/jobs", "other/guest"} {
		errs = append(errs, os.MkdirAll(filepath.Join(parent, dir), 0o755))
	}
	later := now.Add(2 * abandonedAfter)
	if err := errors.Join(append(errs, os.Chtimes(filepath.Join(parent, "our-new"), later, later))...); err != nil {
		t.Fatal(err)
	}
	Host{parents: map[Controller]string{Pids: parent}, unified: true}.Sweep(regexp.MustCompile("^our-"), later)
	top, _ := fs.Glob(os.DirFS(parent), "*")
	leaves, _ := fs.Glob(os.DirFS(parent), "*/*")
	want := []string{"other", "our-busy", "our-new", "other/guest", "our-busy/guest", "our-busy/jobs", "our-new/guest"}
	if got := slices.Concat(top, leaves); !slices.Equal(got, want) {
		t.Errorf("left %q, want %q", got, want)
	}
}
