package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

const (
	// dedicatedID lies above the ranges that useradd and systemd hand out.
	dedicatedID = 2_000_001_000
	nobodyID    = 65534
)

// errLentShare refuses a writable root, whose jobs must be able to make set-user-ID files.
var errLentShare = errors.New("root in a sandbox could make set-user-ID files for the owner of a shared folder")

// A user is who the sandbox's user is on the host.
type user struct {
	uid, gid int
	// dedicated says that the worker is root, and this is someone else.
	dedicated bool
}

func hostUser() user {
	if os.Geteuid() != 0 {
		return user{uid: os.Geteuid(), gid: os.Getegid()}
	}
	return user{uid: spareID("/proc/self/uid_map"), gid: spareID("/proc/self/gid_map"), dedicated: true}
}

// spareID falls back on nobody in a container that has only a few ids.
func spareID(idMap string) int {
	ranges, _ := os.ReadFile(idMap)
	for line := range strings.Lines(string(ranges)) {
		var first, outside, count int64
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= dedicatedID && dedicatedID < first+count {
			return dedicatedID
		}
	}
	return nobodyID
}

// namespace returns the attributes of a process in whose new user namespace u has these ids.
func (u user) namespace(uid, gid int) syscall.SysProcAttr {
	return syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: u.uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: u.gid, Size: 1}},
	}
}

func (u user) attributes() syscall.SysProcAttr {
	attributes := u.namespace(confine.UID, confine.UID)
	if u.dedicated {
		// Without this the guest would keep root's own ids and groups.
		attributes.GidMappingsEnableSetgroups = true
		attributes.Credential = &syscall.Credential{Uid: confine.UID, Gid: confine.UID}
	}
	return attributes
}

// openTree readies a mount for the guest's plan. A root worker opens the source
// itself, since the dedicated user may be unable to reach it, and returns that too.
func (b *backend) openTree(launch *host.Launch, m confine.Mount) (confine.Mount, *os.File, error) {
	if !b.user.dedicated {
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

// openMount is openTree for what may be closed to the dedicated user.
func (b *backend) openMount(launch *host.Launch, m confine.Mount) (confine.Mount, error) {
	m, tree, err := b.openTree(launch, m)
	if tree == nil {
		return m, err
	}
	lent, err := b.lend(tree, m.Writable)
	if err != nil {
		return m, fmt.Errorf("%s is closed to the sandbox's user, who is %d on the host; give that user access, "+
			"since an id-mapped mount failed: %w", m.Source, b.user.uid, err)
	}
	if lent && m.Writable { // what a job creates there belongs to the owner, who may be root
		if root := launch.Config.Plan.Root; root != nil && root.Writable {
			return m, fmt.Errorf("%w: give the host's user %d write access to %s, or take it out of fs_allow_write", errLentShare, b.user.uid, m.Source)
		}
		launch.Config.Plan.NoSetID = true
	}
	return m, nil
}

// lend has the dedicated user stand in for the owner of a detached mount, if its
// top would otherwise be closed to that user. It reports whether it did.
func (b *backend) lend(tree *os.File, writable bool) (bool, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(tree.Fd()), &stat); err != nil {
		return false, err
	}
	mode := fs.FileMode(stat.Mode).Perm()
	needed := mode >> 6 & 0o5
	if writable {
		needed |= 0o2
	}
	if int(stat.Uid) == b.user.uid || mode&needed == needed {
		return false, nil
	}

	// The mapping is given as a user namespace, and making one takes a process.
	// With no arguments the guest exits at once, but lasts until it is waited for.
	attributes := b.user.namespace(int(stat.Uid), int(stat.Gid))
	holder := &exec.Cmd{Path: b.settings.Guest, Env: []string{}, SysProcAttr: &attributes}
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
