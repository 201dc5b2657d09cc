package diskusage_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/diskusage"
)

const mib = 1 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill writes one MiB that no file system can compress, and syncs it so that its blocks are counted.
func fill(t *testing.T, root *os.Root, name string) {
	t.Helper()
	must(t, root.MkdirAll(filepath.Dir(name), 0o755))
	file, err := root.Create(name)
	must(t, err)
	data := make([]byte, mib)
	rand.Read(data)
	_, err = file.Write(data)
	must(t, errors.Join(err, file.Sync(), file.Close()))
}

func newRoot(t *testing.T) *os.Root {
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

// wantMiB allows half a MiB more, for folders and rounding.
func wantMiB(t *testing.T, want int64, folders ...string) {
	t.Helper()
	if got, err := diskusage.Of(t.Context(), folders...); err != nil || got < want*mib || got > want*mib+mib/2 {
		t.Errorf("Of = %d, %v; want about %d MiB", got, err, want)
	}
}

func TestOf_AddsUpFolders(t *testing.T) {
	t.Parallel()
	a, b := newRoot(t), newRoot(t)
	fill(t, a, "top")
	fill(t, a, ".hidden/deep/file")
	fill(t, b, "file")
	wantMiB(t, 3, a.Name(), filepath.Join(a.Name(), "missing"), b.Name())
}

func TestOf_CountsAFileWithSeveralNamesOnce(t *testing.T) {
	t.Parallel()
	root := newRoot(t)
	fill(t, root, "a/file")
	must(t, errors.Join(root.Mkdir("b", 0o755), root.Link("a/file", "a/again"), root.Link("a/file", "b/again")))
	wantMiB(t, 1, filepath.Join(root.Name(), "a"), filepath.Join(root.Name(), "b"))
}

func TestOf_FollowsNoSymlink(t *testing.T) {
	t.Parallel()
	root, outside := newRoot(t), newRoot(t)
	fill(t, outside, "file")
	must(t, errors.Join(root.Symlink(outside.Name(), "folder"), root.Symlink(outside.Name()+"/file", "file"), root.Symlink(".", "loop")))
	wantMiB(t, 0, root.Name())
	wantMiB(t, 0, filepath.Join(root.Name(), "folder"))
}

func TestOf_CountsNoHolesAndOpensNoPipe(t *testing.T) {
	t.Parallel()
	root := newRoot(t)
	fill(t, root, "sparse")
	must(t, errors.Join(os.Truncate(filepath.Join(root.Name(), "sparse"), 1<<30), syscall.Mkfifo(filepath.Join(root.Name(), "pipe"), 0o600)))
	wantMiB(t, 1, root.Name())
}

func TestOf_ChargesForEmptyFiles(t *testing.T) {
	t.Parallel()
	root := newRoot(t)
	for i := range mib / 512 {
		must(t, root.WriteFile(strconv.Itoa(i), nil, 0o644))
	}
	wantMiB(t, 1, root.Name())
}

func TestOf_ReachesPastTheLongestPath(t *testing.T) {
	t.Parallel()
	root := newRoot(t)
	fill(t, root, strings.Repeat(strings.Repeat("d", 200)+"/", 25)+"file")
	wantMiB(t, 1, root.Name())
}

// Not parallel, since it lowers the limit of the whole process.
func TestOf_MeasuresDeepFoldersWithFewDescriptors(t *testing.T) {
	const depth = 1000
	root := newRoot(t)
	t.Cleanup(func() { must(t, archive.RemoveAll(root, "top")) })
	fill(t, root, "top/file")
	for range depth { // a second folder at each level is found only on the way back
		must(t, errors.Join(root.MkdirAll("new/beside", 0o755), root.Rename("top", "new/d"), root.Rename("new", "top")))
	}
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 600, Max: limit.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()

	got, err := diskusage.Measure(t.Context(), []string{root.Name()}, nil, time.Time{})
	if want := int64(2*depth + 2); err != nil || got.TooDeep || got.Total[diskusage.Inodes] != want {
		t.Errorf("Measure = %+v, %v; want %d entries", got, err, want)
	}
}

func TestOf_NeverTakesAClosedFolderAsEmpty(t *testing.T) {
	t.Parallel()
	for _, mode := range []fs.FileMode{0, 0o400, 0o100} {
		root := newRoot(t)
		fill(t, root, "closed/file")
		closed := filepath.Join(root.Name(), "closed")
		must(t, os.Chmod(closed, mode))
		t.Cleanup(func() { must(t, os.Chmod(closed, 0o700)) })
		if os.Geteuid() == 0 {
			wantMiB(t, 1, root.Name())
		} else if got, err := diskusage.Of(t.Context(), root.Name()); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("with mode %v, Of = %d, %v; want %v", mode, got, err, fs.ErrPermission)
		}
	}
}

func TestOf_BearsChangesMeanwhile(t *testing.T) {
	t.Parallel()
	root, outside := newRoot(t), newRoot(t)
	fill(t, root, "steady")
	fill(t, outside, "file")
	ctx, stop := context.WithCancel(t.Context())
	var changer conc.WaitGroup
	defer changer.Wait()
	defer stop()
	changer.Go(func() {
		for ; ctx.Err() == nil; runtime.Gosched() {
			if err := errors.Join(root.MkdirAll("x/y", 0o755), root.RemoveAll("x"), root.Symlink(outside.Name(), "x"), root.Remove("x")); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for i := 0; i < 2000 && !t.Failed(); i++ {
		wantMiB(t, 1, root.Name())
	}
}

func TestOf_EndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := diskusage.Of(ctx, t.TempDir()); !errors.Is(err, context.Canceled) {
		t.Errorf("Of error = %v, want %v", err, context.Canceled)
	}
}
