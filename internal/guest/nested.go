package guest

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/volume"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A nested sandbox has NestedIDs users and groups. Its root is FirstNestedID on the host, where no account has an id so high.
const (
	FirstNestedID = 2_000_000_000
	NestedIDs     = 65536
)

// UpperFolder is the part of Nested.Changes that has the changed files, each at its path in the sandbox.
const UpperFolder = volume.Upper

// Nested describes a sandbox with a writable root, in namespaces of its own inside a container. The container's pid 1 starts
// as root, makes the sandbox, and then only waits for it. This travels as an argument, which jobs can read.
type Nested struct {
	Image Image
	// Lower holds the image's files, with the sandbox's ids as their owners, and Changes takes what jobs do to them.
	Lower, Changes string
	// Workspace and Home are the volume's folders. Home is shown only if it has files from before the root was writable.
	Workspace, Home string
	// Pids and PolledMemoryMB are as in Container, and ShmBytes bounds /dev/shm.
	Pids, PolledMemoryMB, ShmBytes int64
	// Probe has the guest exit once it is set up, which shows that it can be.
	Probe bool
}

// Args returns the arguments of the container's pid 1.
func (n Nested) Args() []string { return []string{CommandNest, encodeArgument(n)} }

func encodeArgument(config any) string {
	return base64.RawURLEncoding.EncodeToString(wire.Marshal(config))
}

func decodeArgument(argument string, config any) error {
	encoded, err := base64.RawURLEncoding.DecodeString(argument)
	if err := errors.Join(err, wire.Unmarshal(encoded, config)); err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	return nil
}

// toNested returns the id that a file of a read-only sandbox needs in a nested one.
func toNested(id uint32) uint32 {
	if id < NestedIDs {
		return id + FirstNestedID
	}
	return id
}

// reclaim gives the files that a nested sandbox left in some folders to the one user of a read-only sandbox.
func reclaim(folders []string) (err error) {
	for _, folder := range folders {
		err = errors.Join(err, changeOwners(folder, func(uint32) uint32 { return confine.UID }))
	}
	return err
}

// changeOwners maps the owners and groups in a folder that nothing else is changing. The folder's own come last,
// so they show whether the work was finished.
func changeOwners(folder string, to func(id uint32) uint32) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	changeOwnersBelow(root, to, 0)
	_, err = changeOwner(root, ".", to)
	return err
}

// changeOwnersBelow skips what it cannot change, so that no file of a job's can keep its sandbox from starting.
func changeOwnersBelow(root *os.Root, to func(uint32) uint32, depth int) {
	const maxDepth = 512
	dir, err := root.Open(".")
	if err != nil {
		return
	}
	names, _ := dir.Readdirnames(-1)
	dir.Close()
	for _, name := range names {
		if isFolder, _ := changeOwner(root, name, to); !isFolder || depth == maxDepth {
			continue
		}
		if below, err := root.OpenRoot(name); err == nil {
			changeOwnersBelow(below, to, depth+1)
			below.Close()
		}
	}
}

func changeOwner(root *os.Root, name string, to func(uint32) uint32) (isFolder bool, _ error) {
	info, err := root.Lstat(name)
	if err != nil {
		return false, err
	}
	if stat, _ := info.Sys().(*syscall.Stat_t); to(stat.Uid) != stat.Uid || to(stat.Gid) != stat.Gid {
		err = root.Lchown(name, int(to(stat.Uid)), int(to(stat.Gid)))
	}
	return info.IsDir(), err
}
