package confine

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// hostFolder holds the host's root from BuildBase until the rest of the plan has been opened. No job ever sees it.
const hostFolder = "/.sandyard/host"

// BuildBase builds the first part of a Split, in a process that is fit for Enter. Enter must follow, with the second.
func BuildBase(base *Plan) error {
	if err := leaveHost(); err != nil {
		return err
	}
	mounts, err := openMounts(withDevices(base.Mounts), CloneTree)
	if err != nil {
		return err
	}
	hierarchy := base.Shown.open()
	if err := mountEmpty(stage); err != nil {
		return err
	}
	if err := os.MkdirAll(stage+hostFolder, 0o755); err != nil {
		return err
	}
	if err := changeRoot(stage, "."+hostFolder); err != nil {
		return err
	}
	if err := furnish(base, hierarchy); err != nil {
		return err
	}
	if err := attachAll(mounts, true); err != nil {
		return err
	}
	return configureNamespaces()
}

// completeBase adds the rest of a plan to its base, and returns the jobs' cgroup.
func completeBase(rest *Plan) (cgroup int, err error) {
	if cgroup, err = openCgroup(rest, cloneFromHost); err != nil {
		return 0, err
	}
	mounts, err := openMounts(rest.Mounts, cloneFromHost)
	if err != nil {
		return 0, err
	}
	if err := freezeHost(hostFolder); err != nil {
		return 0, err
	}
	if err := dropHost(hostFolder); err != nil {
		return 0, err
	}
	// From here on no path, whatever symlinks it holds, can name anything of the host's.
	if err := os.Remove(hostFolder); err != nil {
		return 0, err
	}
	if err := attachAll(mounts, true); err != nil {
		return 0, err
	}
	return cgroup, finishRoot(rest, "/")
}

// cloneFromHost is CloneTree for a path in hostFolder, whose symlinks lead where they would on the host.
func cloneFromHost(path string) (int, error) {
	top, err := unix.Open(hostFolder, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open the host's root: %w", err)
	}
	defer closeFD(top)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	source, err := unix.Openat2(top, path, how)
	for errors.Is(err, unix.EAGAIN) { // something was renamed or mounted meanwhile
		source, err = unix.Openat2(top, path, how)
	}
	if err != nil {
		return 0, err
	}
	defer closeFD(source)
	return unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
}
