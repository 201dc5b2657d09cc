package docker

import (
	"fmt"
	"path"

	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// guestThreads is the least that the guest has. They count against the container's limit, and not the jobs'.
const guestThreads = 15

// labelGuest holds a digest of the guest program in a container's volume.
const labelGuest = "sandyard.dev/guest"

// configHash digests all that makes an existing container outdated.
func (p *provider) configHash(imageID string) string {
	return confighash.Of(struct {
		Image, Runtime string
		Limits         confighash.Limits
	}{imageID, p.runtime, confighash.LimitsOf(p.settings.Limits)})
}

// suits reports whether a container can serve as it is. One that is running
// keeps an older guest, so that upgrading the worker ends no process.
func (p *provider) suits(c *dockercontainer.InspectResponse, from root) bool {
	labels := c.Config.Labels
	return labels[container.LabelConfigHash] == p.configHash(from.ID) && labels[container.KeyImage] == from.pinned &&
		(c.State.Running || labels[labelGuest] == p.guest.digest)
}

// confined is what every container of ours that runs has.
func confined() *dockercontainer.HostConfig {
	return &dockercontainer.HostConfig{
		NetworkMode: "none", IpcMode: "private", ReadonlyRootfs: true, CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"},
		Init:      new(false),
		LogConfig: dockercontainer.LogConfig{Type: "none"}, // stdout is the stream, with jobs' output in it
	}
}

func guestConfig(b box, imageID string, args ...string) *dockercontainer.Config {
	return &dockercontainer.Config{
		Image: imageID, Entrypoint: append([]string{guestPath}, args...), WorkingDir: "/", Labels: b.labels(),
		Healthcheck: &dockercontainer.HealthConfig{Test: []string{"NONE"}},
	}
}

func (p *provider) spec(b box, from root, v volume.Volume) (*dockercontainer.Config, *dockercontainer.HostConfig) {
	limits := p.settings.Limits
	inside := guest.Container{Pids: limits.Pids, SessionImage: from.pinned != ""}
	if inside.SessionImage && from.Config != nil {
		inside.Dir = from.Config.WorkingDir
	}
	if p.pollsMemory {
		inside.PolledMemoryMB = limits.MemoryMB
	}
	config := guestConfig(b, from.ID, inside.Args()...)
	config.User, config.Hostname = fmt.Sprintf("%d:%d", container.UID, container.UID), "sandbox"
	config.OpenStdin = true
	config.Labels[container.LabelConfigHash], config.Labels[labelGuest] = p.configHash(from.ID), p.guest.digest
	config.Labels[container.KeyImage] = from.pinned // even if empty, or the image's own label would be inherited

	host := confined()
	host.Runtime, host.Mounts = p.runtime, p.mounts(b, v)
	if p.gVisor { // there, jobs could kill a guest of their own user
		config.User, host.CapAdd = "0:0", []string{"SETUID", "SETGID", "SYS_RESOURCE"}
	}

	host.ShmSize, host.Tmpfs = sandbox.ShmBytes(limits), map[string]string{}
	if from.Config != nil {
		for declared := range from.Config.Volumes { // each would be a place to write that nothing measures
			declared = path.Clean("/" + declared)
			if declared != container.Temp && declared != wire.Workspace && declared != container.Home {
				host.Tmpfs[declared] = "ro,size=4096"
			}
		}
	}

	if limits.MemoryMB > 0 && p.enforces(wire.LimitMemory) && !p.pollsMemory {
		host.Memory, host.MemorySwap = limits.MemoryMB<<20, limits.MemoryMB<<20
	}
	if limits.CPU > 0 && p.enforces(wire.LimitCPU) {
		host.NanoCPUs = int64(min(limits.CPU, float64(p.cores)) * 1e9)
	}
	if limits.Pids > 0 && p.enforces(wire.LimitPids) {
		host.PidsLimit = new(limits.Pids + guestThreads)
	}
	return config, host
}
