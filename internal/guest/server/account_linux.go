package server

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// do calls f with the user's rights to files, and no more. Those hold for the calling goroutine alone.
func (a *account) do(f func() error) error {
	if a == nil || a.credential.Uid == 0 {
		return f()
	}
	groups := make([]int, len(a.credential.Groups))
	for i, gid := range a.credential.Groups {
		groups[i] = int(gid)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer func() { _ = setFileRights(0, 0, nil) }() // root is the guest's real user, so this cannot fail
	if err := setFileRights(int(a.credential.Uid), int(a.credential.Gid), groups); err != nil {
		return fmt.Errorf("take the rights of %.80q: %w", a.name, err)
	}
	return f()
}

// setFileRights changes this thread, unlike the calls in package syscall.
func setFileRights(uid, gid int, groups []int) error {
	grouped := unix.Setgroups(groups)
	// These report no failure, so each is asked what it has.
	_, _ = unix.Setfsgid(gid), unix.Setfsuid(uid)
	nowUID, _ := unix.SetfsuidRetUid(-1)
	nowGID, _ := unix.SetfsgidRetGid(-1)
	if nowUID != uid || nowGID != gid {
		return unix.EPERM
	}
	return grouped
}
