package docker

import (
	"cmp"
	"fmt"
	"path"
	"strconv"

	dockercontainer "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandyard-project/sandyard/internal/guest"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/confighash"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/sandbox"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// guestThreads is the least that the guest has. They count against the container's limit, and not the jobs'.
const guestThreads = 15

// labelGuest holds a digest of the guest program in a container's volume.
const labelGuest = "sandyard.dev/guest"

// labelEgress says what a container was given for its network: see egressLabel.
const labelEgress = "sandyard.dev/egress"

func (p *provider) egressLabel(hasStores bool) string {
	return fmt.Sprintf("resolver=%t,stores=%t", p.capabilities.Transparent, hasStores && !p.writable)
}

// configHash digests all that makes an existing container outdated.
func (p *provider) configHash(imageID string) string {
	return confighash.Of(struct {
		Image, Runtime string
		Limits         confighash.Limits
		Writable       bool `msgpack:",omitempty"`
	}{imageID, p.runtime, confighash.LimitsOf(p.settings.Limits), p.writable})
}

// suits reports whether a container can serve as it is. One that is running
// keeps an older guest and network, so that upgrading the worker ends no process.
func (p *provider) suits(c *dockercontainer.InspectResponse, from root, e *providers.Egress) bool {
	labels := c.Config.Labels
	return labels[container.LabelConfigHash] == p.configHash(from.ID) && labels[container.KeyImage] == from.pinned &&
		(c.State.Running || labels[labelGuest] == p.guest.digest && labels[labelEgress] == p.egressLabel(needsStores(e)))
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

// spec describes a sandbox's container.
func (p *provider) spec(b box, from root, v volume.Volume, base *providers.Base) (config *dockercontainer.Config, host *dockercontainer.HostConfig) {
	limits, threads, polledMB := p.settings.Limits, int64(guestThreads), int64(0)
	if p.pollsMemory {
		polledMB = limits.MemoryMB
	}
	if p.writable {
		jobs := cmp.Or(container.ImageOf(base), from.jobs)
		config, host = writableSpec(b, from, guest.Nested{Image: *jobs, Pids: limits.Pids, PolledMemoryMB: polledMB, ShmBytes: sandbox.ShmBytes(limits)})
		threads += nestThreads
	} else {
		config, host = p.readOnlySpec(b, from, v, guest.Container{Pids: limits.Pids, PolledMemoryMB: polledMB, Config: container.ImageOf(base)})
	}
	config.Hostname, config.OpenStdin, host.Runtime = "sandbox", true, p.runtime
	config.Labels[container.LabelConfigHash], config.Labels[labelGuest] = p.configHash(from.ID), p.guest.digest
	config.Labels[labelEgress] = p.egressLabel(from.stores.encoded != nil)
	config.Labels[container.KeyImage] = from.pinned // even if empty, or the image's own label would be inherited
	config.Labels[container.KeySerial] = ""
	if base != nil {
		config.Labels[container.KeySerial] = strconv.FormatUint(base.Serial, 10)
	}

	if limits.MemoryMB > 0 && p.enforces(wire.LimitMemory) && !p.pollsMemory {
		host.Memory, host.MemorySwap = limits.MemoryMB<<20, limits.MemoryMB<<20
	}
	if limits.CPU > 0 && p.enforces(wire.LimitCPU) {
		host.NanoCPUs = int64(min(limits.CPU, float64(p.cores)) * 1e9)
	}
	if limits.Pids > 0 && p.enforces(wire.LimitPids) {
		host.PidsLimit = new(limits.Pids + threads)
	}
	return config, host
}

func (p *provider) readOnlySpec(b box, from root, v volume.Volume, inside guest.Container) (*dockercontainer.Config, *dockercontainer.HostConfig) {
	inside.SessionImage, inside.Resolves = from.pinned != "", p.capabilities.Transparent
	if from.stores.encoded != nil {
		inside.Stores = path.Join(volumePath, storesFile)
	}
	if inside.SessionImage && from.Config != nil {
		inside.Dir = from.Config.WorkingDir
	}
	config, host := guestConfig(b, from.ID, inside.Args()...), confined()
	config.User, host.Mounts = fmt.Sprintf("%d:%d", container.UID, container.UID), p.mounts(b, v)
	if p.gVisor { // there, jobs could kill a guest of their own user
		config.User, host.CapAdd = "0:0", []string{"SETUID", "SETGID", "SYS_RESOURCE"}
	}

	host.ShmSize, host.Tmpfs = sandbox.ShmBytes(p.settings.Limits), emptyVolumes(from)
	from.stores.cover(host)
	if inside.Resolves {
		useResolver(host)
	}
	return config, host
}

// emptyVolumes covers those that an image declares. Each would be a place to write that nothing measures.
func emptyVolumes(from root) map[string]string {
	tmpfs := map[string]string{}
	if from.Config != nil {
		for declared := range from.Config.Volumes {
			declared = path.Clean("/" + declared)
			if declared != container.Temp && declared != wire.Workspace && declared != container.Home {
				tmpfs[declared] = "ro,size=4096"
			}
		}
	}
	return tmpfs
}
