package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// errLentShare refuses a writable root, whose jobs must be able to make set-user-ID files.
var errLentShare = errors.New("root in a sandbox could make set-user-ID files for the owner of a shared folder")

// A mounter readies the host's paths for a guest that runs as the sandbox's user.
type mounter struct {
	user user
	// program is the guest's.
	program string
}

// openTree readies a mount for the guest's plan. A root worker opens the source
// itself, since the dedicated user may be unable to reach it, and returns that too.
func (mt mounter) openTree(launch *host.Launch, m confine.Mount) (confine.Mount, *os.File, error) {
	if !mt.user.dedicated || m.Tree != 0 {
		return m, nil, nil
	}
	fd, err := confine.CloneTree(m.Source)
	if err != nil {
		return m, nil, fmt.Errorf("open %s: %w", m.Source, err)
	}
	tree := os.NewFile(uintptr(fd), m.Source)
	m.Tree = launch.Pass(tree)
	return m, tree, nil
}

// mountSnapshots adds the read-only folders that a session has asked for.
func (mt mounter) mountSnapshots(launch *host.Launch, mounts []confine.Mount) error {
	for _, m := range mounts {
		m, _, err := mt.openTree(launch, m)
		if err != nil {
			return err
		}
		launch.Config.Plan.Mounts = append(launch.Config.Plan.Mounts, m)
	}
	return nil
}

// openMount is openTree for what may be closed to the dedicated user.
func (mt mounter) openMount(launch *host.Launch, m confine.Mount) (confine.Mount, error) {
	m, tree, err := mt.openTree(launch, m)
	if tree == nil {
		return m, err
	}
	lent, err := mt.lend(tree, m.Writable)
	if err != nil {
		return m, fmt.Errorf("%s is closed to the sandbox's user, who is %d on the host; give that user access, "+
			"since an id-mapped mount failed: %w", m.Source, mt.user.uid, err)
	}
	if lent && m.Writable { // what a job creates there belongs to the owner, who may be root
		if root := launch.Config.Plan.Root; root != nil && root.Writable {
			return m, fmt.Errorf("%w: give the host's user %d write access to %s, or take it out of fs_allow_write", errLentShare, mt.user.uid, m.Source)
		}
		launch.Config.Plan.NoSetID = true
	}
	return m, nil
}

// lend has the dedicated user stand in for the owner of a detached mount, if its
// top would otherwise be closed to that user. It reports whether it did.
func (mt mounter) lend(tree *os.File, writable bool) (bool, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(tree.Fd()), &stat); err != nil {
		return false, err
	}
	mode := fs.FileMode(stat.Mode).Perm()
	needed := mode >> 6 & 0o5
	if writable {
		needed |= 0o2
	}
	if int(stat.Uid) == mt.user.uid || mode&needed == needed {
		return false, nil
	}

	// The mapping is given as a user namespace, and making one takes a process.
	// With no arguments the guest exits at once, but lasts until it is waited for.
	attributes := mt.user.namespace(int(stat.Uid), int(stat.Gid))
	holder := &exec.Cmd{Path: mt.program, Env: []string{}, SysProcAttr: &attributes}
	if err := holder.Start(); err != nil {
		return false, err
	}
	defer func() { _ = holder.Wait() }()
	mapping, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
	if err != nil {
		return false, err
	}
	defer mapping.Close()
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(mapping.Fd())}
	return true, unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH, &attr)
}
