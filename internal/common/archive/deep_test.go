package archive

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Not parallel, since it lowers the limit of the whole process.
func TestDeepFolders_NeedFewDescriptors(t *testing.T) {
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	defer root.Close()
	// Each level is put on top, beside a file, and some are closed to their owner.
	must(t, root.Mkdir("top", 0o755))
	for level := range 1000 {
		must(t, root.Mkdir("new", 0o755))
		must(t, root.Rename("top", "new/deep-folder"))
		if level%100 == 0 {
			must(t, root.WriteFile("new/file", nil, 0o644))
		}
		if level%7 == 0 && level < 500 {
			must(t, root.Chmod("new/deep-folder", 0))
		}
		must(t, root.Rename("new", "top"))
	}
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: limit.Max}))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()

	if err := errOf(Pack(io.Discard, root, PackOptions{})); wire.CodeOf(err) != wire.CodeTooLarge {
		t.Errorf("Pack error = %.200v, want %s", err, wire.CodeTooLarge)
	}
	if err := RemoveAll(root, "top"); err != nil {
		t.Errorf("RemoveAll error = %.200v", err)
	}
	if left, err := Children(root, "."); err != nil || len(left) > 0 {
		t.Errorf("%q is left (%v)", left, err)
	}
}
