package local

import (
	"crypto/rand"
	"os"
	"regexp"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/cgroup"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// unscopedGroup matches the name of a cgroup that was made for a spare or a probe. If its worker ends first, nothing records it.
var unscopedGroup = regexp.MustCompile(`^sandyard-[0-9a-f]{12}-[A-Z2-7]{26}$`)

// leaves starts guests under cgroups version 2, where a guest and its jobs are forked into their cgroups. To move
// a spare would take longer than to start a guest. So each is born in a cgroup of its own, which its sandbox takes over.
type leaves struct {
	// kind is the same only if group and create do the same.
	kind    string
	group   func(name string) cgroup.Group
	create  func(cgroup.Group) error
	mounter mounter
}

// prepare leaves the choice of the sandbox's cgroup until it is known whether it has a spare.
func (l leaves) prepare(place host.Place, launch *host.Launch) {
	kind := *launch.Kind
	launch.Kind.Name += " in " + l.kind
	launch.Kind.Prepare = func(spare *host.Launch) error {
		if err := kind.Prepare(spare); err != nil {
			return err
		}
		spare.Cgroup = new(l.group(rand.Text()))
		if err := l.create(*spare.Cgroup); err != nil {
			return err
		}
		return forkGuestInto(*spare.Cgroup, spare)
	}
	launch.JoinCgroup = func(spares *cgroup.Group) error {
		group := l.group(place.Scope.String())
		if spares != nil {
			group = *spares
		}
		err := place.Store(groupFile, group) // first, so that a crash leaks none
		if err == nil && spares == nil {
			err = l.create(group)
		}
		if err != nil {
			return err
		}
		return l.join(group, launch)
	}
}

func (l leaves) join(group cgroup.Group, launch *host.Launch) error {
	if err := forkGuestInto(group, launch); err != nil {
		return err
	}
	_, path, _ := group.Leaves()
	jobs, _, err := l.mounter.openTree(launch, confine.Mount{Source: path})
	launch.Config.Plan.Cgroup = jobs
	return err
}

func forkGuestInto(group cgroup.Group, launch *host.Launch) error {
	path, _, _ := group.Leaves()
	guest, err := os.Open(path)
	if err != nil {
		return err
	}
	launch.Hold(guest)
	launch.Attributes.UseCgroupFD, launch.Attributes.CgroupFD = true, int(guest.Fd())
	return nil
}
