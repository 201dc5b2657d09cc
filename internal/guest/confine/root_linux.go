package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

// processorFolders are all that a sandbox sees of the host's /sys.
var processorFolders = []string{"/sys/devices/system/cpu", "/sys/devices/system/node"}

// runFolders are in /run for the servers that expect the system to have made them.
var runFolders = []string{"lock", "postgresql", "mysqld"}

const runBytes = 4 << 20

var deviceLinks = map[string]string{
	"/dev/fd": "/proc/self/fd", "/dev/ptmx": "pts/ptmx",
	"/dev/stdin": "/proc/self/fd/0", "/dev/stdout": "/proc/self/fd/1", "/dev/stderr": "/proc/self/fd/2",
}

// CloneTree returns a detached copy of the mounts at and below path.
func CloneTree(path string) (int, error) {
	return unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
}

// buildRoot replaces the host's file system with one that holds only what the plan names, and returns the jobs' cgroup.
func buildRoot(plan *Plan) (cgroup int, err error) {
	switch {
	case plan.Root != nil:
		return buildImageRoot(plan)
	case plan.HasBase:
		return completeBase(plan)
	}
	base, rest := plan.Split()
	if err := BuildBase(base); err != nil {
		return 0, err
	}
	return completeBase(rest)
}

// leaveHost comes before any mount.
func leaveHost() error {
	if os.Getpid() != 1 {
		return errors.New("the guest is not pid 1 of a namespace")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("detach from the host's mounts: %w", err)
	}
	return nil
}

// finishRoot adds what goes over the mounts, and makes the root's own folders read-only.
func finishRoot(plan *Plan, own ...string) error {
	for folder, additions := range plan.Overlays {
		if err := addFiles(folder, additions); err != nil {
			return fmt.Errorf("add files to %s: %w", folder, err)
		}
	}
	// /proc/keys lists the keyrings of the host's user.
	for _, path := range append([]string{"/proc/keys"}, plan.Masks...) {
		if err := mask(path); err != nil {
			return fmt.Errorf("hide %s: %w", path, err)
		}
	}
	return setReadOnly(own...)
}

func setReadOnly(mounts ...string) error {
	for _, path := range mounts {
		if err := unix.MountSetattr(unix.AT_FDCWD, path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("make %s read-only: %w", path, err)
		}
	}
	return nil
}

// withDevices puts what every sandbox has of the host's /dev and /sys before the planned mounts.
func withDevices(planned []Mount) (all []Mount) {
	for _, device := range slices.Concat(devices, processorFolders) {
		all = append(all, Mount{Source: device, Target: device, Optional: true})
	}
	return append(all, planned...)
}

// openMounts returns the mounts, each with its Tree.
func openMounts(planned []Mount, clone func(path string) (int, error)) (opened []Mount, _ error) {
	for _, m := range planned {
		var err error
		if m.Tree == 0 {
			m.Tree, err = clone(m.Source)
		}
		switch {
		case err == nil:
			opened = append(opened, m)
		case !m.Optional || !isOutOfReach(err):
			return nil, fmt.Errorf("open %s: %w", m.Source, err)
		}
	}
	return opened, nil
}

func isOutOfReach(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOTDIR)
}

// stage is where a new root is put together: any folder that every host has.
const stage = "/dev"

// freezeHost makes this namespace's copies of the host's mounts read-only, once all that is needed of them has been opened.
// The guest's program stays on one of them, and a job can start it as /proc/self/exe, and then reach its file.
func freezeHost(top string) error {
	if err := unix.MountSetattr(unix.AT_FDCWD, top, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("make the host's mounts read-only: %w", err)
	}
	return nil
}

func mountEmpty(path string) error { return mountNew("tmpfs", path, unix.MS_NODEV, "mode=755,size=1m") }

// changeRoot gives the mount at site a /proc, makes it the root, and goes there. The old root moves to a path relative to it.
func changeRoot(site, old string) error {
	// The kernel allows a new /proc only while the host's is in view, and only with the same rule for access times.
	if err := mountNew("proc", site+"/proc", unix.MS_NODEV|unix.MS_NOEXEC|accessTimeFlags("/proc"), ""); err != nil {
		return err
	}
	if err := os.Chdir(site); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", old); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	return nil
}

func dropHost(top string) error {
	if err := unix.Unmount(top, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("drop the host's root: %w", err)
	}
	return os.Chdir("/")
}

// accessTimeFlags returns the flags that give a new mount the rule of the one at path.
func accessTimeFlags(path string) (flags uintptr) {
	var mount unix.Statfs_t
	if unix.Statfs(path, &mount) != nil {
		return 0
	}
	if mount.Flags&unix.ST_NOATIME != 0 {
		flags = unix.MS_NOATIME
	} else if mount.Flags&unix.ST_RELATIME == 0 {
		flags = unix.MS_STRICTATIME
	}
	if mount.Flags&unix.ST_NODIRATIME != 0 {
		flags |= unix.MS_NODIRATIME
	}
	return flags
}

// furnish makes all that does not come from the host. hierarchy is from plan.Shown.
func furnish(plan *Plan, hierarchy int) error {
	errs := []error{
		os.MkdirAll(Temp, 0o755),
		mountScratch("/dev/shm", plan.ShmBytes),
		mountNew("devpts", "/dev/pts", unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=256"),
	}
	errs = append(errs, mountNew("tmpfs", runFolder, unix.MS_NODEV, fmt.Sprintf("mode=755,size=%d,nr_inodes=1024", 2*runBytes)))
	if !plan.hasWritableRoot() {
		errs = append(errs, mountScratch("/run", runBytes))
		for _, name := range runFolders {
			errs = append(errs, os.Mkdir("/run/"+name, 0o755))
		}
	}
	for path, content := range plan.Files {
		errs = append(errs, withParent(path, func() error { return os.WriteFile(path, []byte(content), 0o644) }))
	}
	for _, links := range []map[string]string{deviceLinks, plan.Symlinks} {
		for path, target := range links {
			errs = append(errs, withParent(path, func() error { return os.Symlink(target, path) }))
		}
	}
	if err := plan.Shown.show(hierarchy); err != nil {
		errs = append(errs, fmt.Errorf("show the limits: %w", err))
	}
	return errors.Join(errs...)
}

func makeParent(path string) error { return os.MkdirAll(filepath.Dir(path), 0o755) }

// withParent calls create again if path's folder had to be made. Most exist, and looking first would double the calls.
func withParent(path string, create func() error) error {
	if err := create(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeParent(path); err != nil {
		return err
	}
	return create()
}

// mountScratch bounds the number of files too, as each takes the kernel's memory.
func mountScratch(path string, size int64) error {
	return mountNew("tmpfs", path, unix.MS_NODEV, fmt.Sprintf("mode=1777,size=%d,nr_inodes=%d", size, max(size/8192, 1024)))
}

func mountNew(kind, path string, flags uintptr, options string) error {
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(kind, path, kind, flags|unix.MS_NOSUID, options); err != nil {
		return fmt.Errorf("mount %s: %w", kind, err)
	}
	return nil
}

func attachAll(mounts []Mount, followLinks bool) error {
	for _, m := range mounts {
		if err := attach(m, followLinks); err != nil {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
	}
	return nil
}

func attach(m Mount, followLinks bool) error {
	defer closeFD(m.Tree)
	// Private, or a mount made on top would appear on the host too.
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID, Propagation: unix.MS_PRIVATE}
	if !m.Writable {
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if !slices.Contains(devices, m.Source) {
		attr.Attr_set |= unix.MOUNT_ATTR_NODEV
	}
	if err := unix.MountSetattr(m.Tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		return err
	}
	if !followLinks {
		if err := refuseLinks(m.Target); err != nil {
			return err
		}
	}
	if err := makeMountPoint(m); err != nil {
		return err
	}
	return unix.MoveMount(m.Tree, "", unix.AT_FDCWD, m.Target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}

// makeMountPoint leaves whatever is there already.
func makeMountPoint(m Mount) error {
	err := withParent(m.Target, func() error {
		if m.isFolder() {
			return os.Mkdir(m.Target, 0o755)
		}
		return unix.Mknod(m.Target, unix.S_IFREG|0o444, 0)
	})
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func (m Mount) isFolder() bool {
	var stat unix.Stat_t
	return unix.Fstat(m.Tree, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// addFiles names the folder by a descriptor, since a mount's options cannot hold every path.
func addFiles(folder, additions string) error {
	fd, err := unix.Open(folder, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return mountNew("overlay", folder, unix.MS_RDONLY|unix.MS_NODEV, fmt.Sprintf("lowerdir=%s:/proc/self/fd/%d", additions, fd))
}

// mask skips a path that is out of the guest's reach, as no job has more rights.
func mask(path string) error {
	info, err := os.Stat(path)
	switch {
	case isOutOfReach(err):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return mountNew("tmpfs", path, unix.MS_RDONLY|unix.MS_NODEV, "mode=555,size=4k")
	}
	return unix.Mount(os.DevNull, path, "", unix.MS_BIND, "")
}
