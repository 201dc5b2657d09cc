package overlay

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// site is where an overlay is attached for a moment: any folder that every host has.
const site = "/dev"

// Capabilities are those that Mount needs in a user namespace. The overlay
// goes on copying files up with them after the caller has dropped them.
var Capabilities = []uintptr{
	unix.CAP_SYS_ADMIN, unix.CAP_DAC_OVERRIDE, unix.CAP_CHOWN, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP,
}

// Mount returns the descriptor of an overlay that is attached nowhere, and in which devices do not work.
func Mount(spec Spec) (fd int, err error) {
	fds, err := MountParts(spec, ".")
	if err != nil {
		return -1, err
	}
	return fds[0], nil
}

// MountParts is Mount that returns a descriptor for each of some names at the overlay's top.
func MountParts(spec Spec, names ...string) (fds []int, err error) {
	// Before Linux 6.8 only mount(2) takes many folders, and it needs a place to attach to.
	onSpareThread(func() {
		if err = mountInNewNamespace(spec); err == nil {
			fds, err = cloneParts(names)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("mount an overlay: %w", err)
	}
	return fds, nil
}

func cloneParts(names []string) (fds []int, _ error) {
	for _, name := range names {
		fd, err := unix.OpenTree(unix.AT_FDCWD, site+"/"+name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_SYMLINK_NOFOLLOW)
		if err != nil {
			for _, fd := range fds {
				_ = unix.Close(fd)
			}
			return nil, err
		}
		fds = append(fds, fd)
	}
	return fds, nil
}

// onSpareThread runs f on a thread that ends with it.
func onSpareThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			f()
			return
		}
		// The main thread never ends, so it is held while another does the work.
		onSpareThread(f)
		runtime.UnlockOSThread()
	}()
	<-done
}

func mountInNewNamespace(spec Spec) error {
	if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	folders, flags := slices.Clone(spec.Lower), uintptr(unix.MS_NODEV|unix.MS_RDONLY)
	slices.Reverse(folders)
	if spec.Upper != "" {
		folders, flags = append(folders, spec.Upper, spec.Work), unix.MS_NODEV
		if err := os.Lchown(spec.Upper, spec.UID, spec.GID); err != nil {
			return err
		}
	}
	// Folders go by their descriptors' numbers, since all options must fit in one page, and a sandbox can read them.
	var names []string
	for _, folder := range folders {
		fd, err := unix.Open(folder, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: folder, Err: err}
		}
		defer func() { _ = unix.Close(fd) }()
		names = append(names, strconv.Itoa(fd))
	}
	if err := unix.Chdir("/proc/thread-self/fd"); err != nil {
		return err
	}
	return unix.Mount("overlay", site, "overlay", flags, spec.options(names))
}

// options takes the names of the lower folders, top first, and then those of Upper and Work.
func (s Spec) options(names []string) string {
	lower, rest := names[:len(s.Lower)], names[len(s.Lower):]
	options := "index=off,metacopy=off,lowerdir=" + strings.Join(lower, ":")
	if s.InUserNamespace {
		options += ",userxattr"
	} else {
		options += ",redirect_dir=on" // with which a lower folder can be renamed, and is found again
	}
	if s.Upper == "" {
		return options
	}
	options += ",upperdir=" + rest[0] + ",workdir=" + rest[1]
	if s.Volatile {
		options += ",volatile"
	}
	return options
}
