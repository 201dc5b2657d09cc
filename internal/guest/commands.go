package guest

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/common/archive"
	"github.com/sandyard-project/sandyard/internal/common/diskusage"
	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/volume"
)

// install readies a pod before its image starts: it copies this program to
// destination, and makes each folder.
func install(destination string, folders []string) error {
	for _, folder := range folders {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
	}
	path, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return err
	}
	return os.WriteFile(destination, self, 0o755)
}

// relay joins its stdio to a guest's listener, until either ends.
func relay(network, address string) error {
	if err := confine.RefuseTracing(); err != nil {
		return err
	}
	conn, err := net.Dial(network, address)
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	pass := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(to, from)
		ended <- err
	}
	go pass(conn, os.Stdin)
	go pass(os.Stdout, conn)
	return <-ended
}

// measure prints the bytes that some folders take up. It runs outside their sandbox.
func measure(folders []string) error {
	bytes, err := diskusage.Of(context.Background(), folders...)
	if err == nil {
		_, err = fmt.Println(bytes)
	}
	return err
}

// VolumeArgs returns the arguments of CommandVolume. lower is a Nested.Lower, or empty for a read-only root.
func VolumeArgs(path, lower string) []string {
	return []string{CommandVolume, encodeArgument(volume.Volume{Path: path, Lower: lower, FirstID: FirstNestedID, IDs: NestedIDs})}
}

func serveVolume(argument string) error {
	var v volume.Volume
	if err := decodeArgument(argument, &v); err != nil {
		return err
	}
	syscall.Umask(umask)
	_ = v.Serve(struct { // the worker has been told of any failure, or has gone
		io.Reader
		io.Writer
	}{os.Stdin, os.Stdout})
	return nil
}

// erase follows no link, since a job may have put one in the place of a writable root's /tmp.
func erase(folders []string) error {
	return archive.Empty(slices.DeleteFunc(folders, func(folder string) bool {
		info, err := os.Lstat(folder)
		return os.IsNotExist(err) || err == nil && !info.IsDir()
	})...)
}
