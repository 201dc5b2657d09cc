package local

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const namespaces = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
	syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS

// A starter sets up what a guest has both with an image and without.
type starter struct {
	mounter
	shmBytes int64
}

// startAs has isolate give a guest its namespaces and ids, and likewise the spares that may stand in for it.
func (s starter) startAs(launch *host.Launch, name string, isolate func(*host.Launch)) {
	isolate(launch)
	launch.Kind = &host.Kind{Program: s.program, Name: name, Prepare: func(spare *host.Launch) error {
		isolate(spare)
		return s.openSpareProgram(spare)
	}}
}

// openSpareProgram makes a root worker's mount of the program read-only, since no plan
// will, and a job can reach it as /proc/self/exe.
func (s starter) openSpareProgram(spare *host.Launch) error {
	spare.Path = s.program
	m, tree, err := s.openTree(spare, confine.Mount{Source: s.program})
	if tree == nil {
		return err
	}
	if _, err := s.lend(tree, false); err != nil {
		return err
	}
	spare.Path = fmt.Sprintf("/proc/self/fd/%d", m.Tree)
	return unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID})
}

// completePlan adds what a sandbox has with an image and without: the guest, the shares and the scratch folders.
func (s starter) completePlan(launch *host.Launch, plan *confine.Plan, view *view) error {
	launch.Config.Workspace, launch.Config.Temp, launch.Config.Executable = wire.Workspace, confine.Temp, confine.GuestPath
	plan.ShmBytes = s.shmBytes

	guest, err := s.openMount(launch, confine.Mount{Source: s.program, Target: confine.GuestPath})
	if err != nil {
		return err
	}
	plan.Mounts = append(plan.Mounts, guest)
	launch.Path = s.program
	if guest.Tree != 0 {
		launch.Path = fmt.Sprintf("/proc/self/fd/%d", guest.Tree) // its path may be closed to the sandbox's user
	}
	for _, share := range view.shares {
		m, err := s.openMount(launch, share)
		if err != nil {
			return err
		}
		plan.Mounts = append(plan.Mounts, m)
	}
	return nil
}
