package local

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// startAs has isolate give a guest its namespaces and ids, and likewise the spares that may stand in for it.
func (b *backend) startAs(launch *host.Launch, name string, isolate func(*host.Launch)) {
	isolate(launch)
	launch.Kind = &host.Kind{Program: b.settings.Guest, Name: name, Prepare: func(spare *host.Launch) error {
		isolate(spare)
		return b.openSpareProgram(spare)
	}}
}

// openSpareProgram makes a root worker's mount of the program read-only, since no plan
// will, and a job can reach it as /proc/self/exe.
func (b *backend) openSpareProgram(spare *host.Launch) error {
	spare.Path = b.settings.Guest
	m, tree, err := b.openTree(spare, confine.Mount{Source: b.settings.Guest})
	if tree == nil {
		return err
	}
	if _, err := b.lend(tree, false); err != nil {
		return err
	}
	spare.Path = fmt.Sprintf("/proc/self/fd/%d", m.Tree)
	return unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID})
}
