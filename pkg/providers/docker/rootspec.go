package docker

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
)

// nestThreads is what pid 1 has in a container with a writable root, beside the guest that it starts.
const nestThreads = 4

// nestCapabilities let pid 1 mount the overlay, which goes on copying files up with them, and map a range of ids. It then drops them all.
var nestCapabilities = []string{"SYS_ADMIN", "SETUID", "SETGID", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETFCAP"}

// writableSpec describes the container of a sandbox with a writable root.
func writableSpec(b box, from root, inside guest.Nested) (*dockercontainer.Config, *dockercontainer.HostConfig) {
	inside.Lower = path.Join(copyPath, copyFiles)
	config, host := nestSpec(b, inside)
	host.Mounts = []mount.Mount{wholeVolume(b, false), copyMount(b.owner, from.ID, true), pinMount(b, from)}
	return config, host
}

// nestSpec describes a container in which the guest confines itself. It has the empty image, since it starts with privileges.
// The engine's seccomp and AppArmor profiles forbid the guest's mounts, and its masks in /proc forbid a new /proc.
func nestSpec(b box, inside guest.Nested) (*dockercontainer.Config, *dockercontainer.HostConfig) {
	inside.Changes = path.Join(volumePath, rootFolder)
	inside.Workspace, inside.Home = path.Join(volumePath, container.WorkspaceFolder), path.Join(volumePath, container.HomeFolder)
	config, host := guestConfig(b, emptyImage, inside.Args()...), confined()
	config.User, host.CapAdd = "0:0", nestCapabilities
	host.SecurityOpt = []string{"seccomp=unconfined", "apparmor=unconfined"} // and no-new-privileges would stop sudo
	host.MaskedPaths, host.ReadonlyPaths = []string{}, []string{}
	return config, host
}

// isNested goes by the command, since an image can set any label.
func isNested(config *dockercontainer.Config) bool {
	return len(config.Entrypoint) > 1 && config.Entrypoint[1] == guest.CommandNest
}

// lacksForRoot returns what an engine's description shows that it lacks for a writable root, or nil.
func lacksForRoot(info system.Info, gVisor bool) error {
	const fewIDs = "has too few ids to give a sandbox %d of its own, from %d up; use an ordinary engine, or the local provider"
	switch {
	case gVisor:
		return errors.New("under gVisor a job that is root could kill the guest; use the runtime runc")
	case slices.Contains(info.SecurityOptions, "name=rootless"):
		return fmt.Errorf("a rootless engine "+fewIDs, guest.NestedIDs, guest.FirstNestedID)
	case slices.Contains(info.SecurityOptions, "name=userns"):
		return fmt.Errorf("an engine with userns-remap "+fewIDs, guest.NestedIDs, guest.FirstNestedID)
	}
	return nil
}

// A rootProbe finds out whether an engine can give a writable root, by starting a sandbox with one.
type rootProbe struct {
	engine  *daemon
	runtime string
	guest   guestProgram
	owner   string
}

// probed holds the engines and runtimes that have passed, since many profiles share one.
var probed sync.Map

func (r rootProbe) run(ctx context.Context) error {
	key := strings.Join([]string{r.engine.DaemonHost(), r.runtime}, " ")
	if _, passed := probed.Load(key); passed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if _, err := r.engine.ensureEmptyImage(ctx); err != nil {
		return err
	}
	files, err := r.guest.seedArchive(false, nil)
	if err != nil {
		return err
	}
	b := throwawayBox(r.owner)
	config, host := nestSpec(b, guest.Nested{Probe: true, Lower: path.Join(volumePath, container.TempFolder), ShmBytes: 1 << 20})
	host.Runtime, host.Mounts = r.runtime, []mount.Mount{wholeVolume(b, false)}
	if _, err := r.engine.run(ctx, config, host, files); err != nil {
		return fmt.Errorf("a container could not make a user namespace and an overlay, for which the engine must allow SYS_ADMIN, "+
			"on Linux 5.12 or later, with its volumes on a file system such as ext4 or XFS: %w", err)
	}
	probed.Store(key, true)
	return nil
}
