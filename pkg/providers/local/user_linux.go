package local

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
)

const (
	// dedicatedID lies above the ranges that useradd and systemd hand out.
	dedicatedID = 2_000_001_000
	nobodyID    = 65534
)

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
