package volume

import (
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

// withOverlay calls do with the path of an overlay. That is read-only, unless root is a folder like a volume's Root.
func withOverlay(lower []string, root string, owner int, do func(merged string) error) error {
	spec := overlay.Spec{Lower: lower, UID: owner, GID: owner}
	if root != "" {
		spec.Upper, spec.Work = filepath.Join(root, Upper), filepath.Join(root, Work)
	}
	fd, err := overlay.Mount(spec)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return do("/proc/self/fd/" + strconv.Itoa(fd))
}

// syncDisk makes all that has been written to a folder's file system outlast a loss of power.
func syncDisk(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return unix.Syncfs(int(folder.Fd()))
}
