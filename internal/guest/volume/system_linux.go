package volume

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
	"github.com/sandyard-project/sandyard/internal/image/layer"
)

// unpackConfined stages a layer as the sandbox's root, in a child that sees only the staged files. This process is the host's root.
func (v Volume) unpackConfined(root bool, tar io.Reader) error {
	ids, top := layer.RangeFrom(v.FirstID), v.state(staged)
	if root {
		return ids.Unpack(context.Background(), tar, ids.Overlay([]string{v.Lower}, filepath.Join(top, Root, Upper), filepath.Join(top, Root, Work)))
	}
	return ids.Unpack(context.Background(), tar, overlay.Spec{Upper: top}, Workspace, Home, Temp)
}

// withOverlay calls do with the path of a read-only overlay.
func withOverlay(lower []string, do func(merged string) error) error {
	fd, err := overlay.Mount(overlay.Spec{Lower: lower})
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
