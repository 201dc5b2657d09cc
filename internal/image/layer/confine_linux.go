package layer

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

// targetDir is where a confined child sees the layers.
const targetDir = "/layer"

// mount returns the layers as a detached mount. Through an overlay, the
// kernel itself records what a layer removes from those beneath it.
func (u unpacking) mount() (int, error) {
	if len(u.Target.Lower) > 0 {
		return overlay.Mount(u.Target)
	}
	if err := os.Lchown(u.Target.Upper, u.Target.UID, u.Target.GID); err != nil {
		return -1, err
	}
	return cloneMount(u.Target.Upper)
}

func cloneMount(path string) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	return fd, os.NewSyscallError("open_tree", err)
}

// confine leaves this process nothing of the host's: no file, no id, and no capability but those over the layers' files.
func (u unpacking) confine() (err error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("detach from the host's mounts: %w", err)
	}
	tree := treeFD
	if !u.Mounted {
		if tree, err = u.mount(); err != nil {
			return err
		}
	}
	if err := u.changeUser(); err != nil {
		return fmt.Errorf("change the user: %w", err)
	}
	if err := enterRoot(tree); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	// Only the worker watches the disk. A change of user would have cleared this.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	unix.Umask(0)
	return dropCapabilities()
}

func (u unpacking) changeUser() error {
	id := agentID
	if u.Ranged {
		id = 0
	}
	// A rootless worker with one id may not give up its groups.
	if u.Ranged || u.Mounted {
		if err := syscall.Setgroups(nil); err != nil {
			return err
		}
	}
	return errors.Join(syscall.Setresgid(id, id, id), syscall.Setresuid(id, id, id))
}

// enterRoot moves to a read-only root that holds only the tree and this
// process's descriptors, through which a mode is set before Linux 6.6.
func enterRoot(tree int) error {
	const site, descriptorsDir = "/dev", "/proc/self/fd" // the site is any folder that every host has
	descriptors, err := cloneMount(descriptorsDir)
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", site, "tmpfs", 0, "mode=755,size=64k"); err != nil {
		return err
	}
	inert := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC, Propagation: unix.MS_PRIVATE}
	for path, fd := range map[string]int{site + targetDir: tree, site + descriptorsDir: descriptors} {
		err := errors.Join(
			os.MkdirAll(path, 0o755),
			unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &inert),
			unix.MoveMount(fd, "", unix.AT_FDCWD, path, unix.MOVE_MOUNT_F_EMPTY_PATH),
			unix.Close(fd),
		)
		if err != nil {
			return err
		}
	}
	if err := os.Chdir(site); err != nil {
		return err
	}
	// This stacks the old root on the new one, so it needs no folder of its own.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return errors.Join(os.Chdir("/"), unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

func dropCapabilities() error {
	const kept = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID | 1<<unix.CAP_SETFCAP
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0)
	switch errno {
	case 0:
		return nil
	case unix.ENOTSUP:
		// With cgo only this thread can be reached. It is the one that writes the files, since init is locked to it.
		return unix.Capset(&header, &sets[0])
	}
	return os.NewSyscallError("capset", errno)
}
