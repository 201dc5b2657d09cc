package layer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"github.com/moby/sys/user"

	"github.com/sandyard-project/sandyard/internal/common/overlay"
)

const (
	// rangeSize is how many ids a sandbox has, if it has more than one.
	rangeSize = 65536
	// agentID is the id inside that every mapping has.
	agentID  = 1000
	nobodyID = 65534
	// dedicatedBase starts a root worker's range, above those that useradd and systemd hand out.
	dedicatedBase = 2_000_000_000
)

// IDs say who a sandbox's users and groups are on the host. Id 1000 is the
// same one with a range as without, so a volume suits both.
type IDs struct {
	uids, gids []syscall.SysProcIDMap
	privileged bool
	// hostRoot says that the worker is root of the host, and not only of a container's user namespace.
	hostRoot bool
	lacks    error
}

// FindIDs returns a range of ids if this process can map one, and otherwise one id.
// For a user other than root it starts a child to find out.
func FindIDs(ctx context.Context) IDs {
	if os.Geteuid() == 0 {
		// An unreadable map counts as one with no room.
		uids, _ := user.CurrentProcessUIDMap()
		gids, _ := user.CurrentProcessGIDMap()
		return rootIDs(uids, gids)
	}
	ids, err := subordinateIDs(ctx)
	if err != nil {
		return IDs{uids: oneID(os.Geteuid()), gids: oneID(os.Getegid()), lacks: err}
	}
	return ids
}

// RangeFrom returns the ids of a sandbox whose root is first on the host, for a process that is the host's root.
func RangeFrom(first int) IDs {
	ids := []syscall.SysProcIDMap{{HostID: first, Size: rangeSize}}
	return IDs{uids: ids, gids: ids, privileged: true, hostRoot: true}
}

// rootIDs takes the maps of the worker's own user namespace.
func rootIDs(uids, gids []user.IDMap) IDs {
	ids := IDs{privileged: true, hostRoot: covers(uids, 0, 1<<32-1)}
	if covers(uids, dedicatedBase, rangeSize) && covers(gids, dedicatedBase, rangeSize) {
		ids.uids = []syscall.SysProcIDMap{{HostID: dedicatedBase, Size: rangeSize}}
		ids.gids = ids.uids
		return ids
	}
	spare := func(own []user.IDMap) []syscall.SysProcIDMap {
		if covers(own, dedicatedBase+agentID, 1) {
			return oneID(dedicatedBase + agentID)
		}
		return oneID(nobodyID)
	}
	ids.uids, ids.gids = spare(uids), spare(gids)
	ids.lacks = fmt.Errorf("the worker's user namespace lacks the %d ids from %d: run the worker outside its container", rangeSize, dedicatedBase)
	return ids
}

func covers(own []user.IDMap, first, count int64) bool {
	return slices.ContainsFunc(own, func(m user.IDMap) bool { return m.ID <= first && first+count <= m.ID+m.Count })
}

func oneID(host int) []syscall.SysProcIDMap {
	return []syscall.SysProcIDMap{{ContainerID: agentID, HostID: host, Size: 1}}
}

func subordinateIDs(ctx context.Context) (IDs, error) {
	names := []string{strconv.Itoa(os.Geteuid())}
	if account, err := user.LookupUid(os.Geteuid()); err == nil {
		names = slices.Insert(names, 0, account.Name)
	}
	uids, gids := subordinateRange("/etc/subuid", names, os.Geteuid()), subordinateRange("/etc/subgid", names, os.Getegid())
	if uids == nil || gids == nil {
		return IDs{}, fmt.Errorf("the user %s has no range of %d ids in /etc/subuid and /etc/subgid: "+
			"add one with usermod --add-subuids and --add-subgids, and install newuidmap (the package uidmap)", names[0], rangeSize)
	}
	ids := IDs{uids: uids, gids: gids}
	_, err := ids.run(ctx, task{Do: doNothing})
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return IDs{}, errors.New("newuidmap and newgidmap are not on the worker's PATH: install them (the package uidmap)")
	case err != nil:
		return IDs{}, fmt.Errorf("the range in /etc/subuid cannot be used: %w; newuidmap must be able to gain privileges, which NoNewPrivileges forbids", err)
	}
	return ids, nil
}

// subordinateRange lays the first range that is large enough around the worker's own id. It returns nil if there is none.
func subordinateRange(file string, names []string, own int) []syscall.SysProcIDMap {
	ranges, _ := user.ParseSubIDFileFilter(file, func(r user.SubID) bool { return slices.Contains(names, r.Name) && r.Count >= rangeSize-1 })
	if len(ranges) == 0 {
		return nil
	}
	first := int(ranges[0].SubID)
	return []syscall.SysProcIDMap{
		{ContainerID: 0, HostID: first, Size: agentID},
		{ContainerID: agentID, HostID: own, Size: 1},
		{ContainerID: agentID + 1, HostID: first + agentID, Size: rangeSize - agentID - 1},
	}
}

// Ranged reports whether the ids from 0 to 65535 exist inside. Otherwise only 1000 does.
func (ids IDs) Ranged() bool { return len(ids.uids) > 0 && ids.lacks == nil }

// Lacks says why there is no range, and how to get one. It is nil if there is one.
func (ids IDs) Lacks() error { return ids.lacks }

// Privileged reports whether the worker is root, and so mounts overlays itself.
func (ids IDs) Privileged() bool { return ids.privileged }

// Key is a file name for these ids. Layers and upper folders are valid only under the key that they were made with.
func (ids IDs) Key() string {
	kind := "user"
	if ids.hostRoot {
		kind = "root"
	}
	uid, gid := ids.Host(agentID)
	key := fmt.Sprintf("%s-%d-%d", kind, uid, gid)
	if ids.Ranged() {
		uid, gid = ids.Host(0)
		key += fmt.Sprintf("-%d-%d", uid, gid)
	}
	return key
}

// Host returns the host's user and group for an id inside, or -1 if it does not exist.
func (ids IDs) Host(id int) (uid, gid int) { return hostID(ids.uids, id), hostID(ids.gids, id) }

func hostID(ranges []syscall.SysProcIDMap, id int) int {
	for _, r := range ranges {
		if r.ContainerID <= id && id < r.ContainerID+r.Size {
			return r.HostID + id - r.ContainerID
		}
	}
	return -1
}

// owner is the id inside that stands for an image's root.
func (ids IDs) owner() int {
	if ids.Ranged() {
		return 0
	}
	return agentID
}

// needsHelpers reports whether only newuidmap and newgidmap may write the maps.
func (ids IDs) needsHelpers() bool { return ids.Ranged() && !ids.privileged }

// Prepare has a process start in a new user namespace, as user and group 1000. Finish must follow its start.
func (ids IDs) Prepare(attributes *syscall.SysProcAttr) {
	attributes.Cloneflags |= syscall.CLONE_NEWUSER
	if !ids.needsHelpers() {
		attributes.UidMappings, attributes.GidMappings = ids.uids, ids.gids
	}
	if ids.privileged {
		// Without this the process would keep root's own ids and groups.
		attributes.GidMappingsEnableSetgroups = true
		attributes.Credential = &syscall.Credential{Uid: agentID, Gid: agentID}
	}
}

// Finish completes the namespace of a process that was started after Prepare.
// Until it returns the process may have no ids, so it must only wait, and stay dumpable.
func (ids IDs) Finish(ctx context.Context, pid int) error {
	if !ids.needsHelpers() {
		return nil
	}
	groups := make(chan error, 1)
	go func() { groups <- writeMap(ctx, "newgidmap", pid, ids.gids) }()
	if err := writeMap(ctx, "newuidmap", pid, ids.uids); err != nil {
		<-groups
		return err
	}
	return <-groups
}

func writeMap(ctx context.Context, program string, pid int, ranges []syscall.SysProcIDMap) error {
	args := []string{strconv.Itoa(pid)}
	for _, r := range ranges {
		args = append(args, strconv.Itoa(r.ContainerID), strconv.Itoa(r.HostID), strconv.Itoa(r.Size))
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{}
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("run %s: %w: %s", program, err, bytes.TrimSpace(said))
	}
	return nil
}

// Overlay describes an overlay of layers, bottom first, whose top belongs to root inside. Upper and work
// are empty for a read-only one. A privileged worker mounts it itself; otherwise a process in the namespace does.
func (ids IDs) Overlay(lower []string, upper, work string) overlay.Spec {
	return ids.overlayOwnedBy(ids.owner(), lower, upper, work)
}

func (ids IDs) overlayOwnedBy(id int, lower []string, upper, work string) overlay.Spec {
	spec := overlay.Spec{Lower: lower, Upper: upper, Work: work, UID: id, GID: id, InUserNamespace: !ids.hostRoot}
	if ids.privileged {
		spec.UID, spec.GID = ids.Host(id)
	}
	return spec
}
