// Package docker runs each sandbox as one warm container with one named volume.
// The worker reaches the guest over pid 1's stdio, so the image needs no shell,
// the container no network, and the engine no path of the worker's.
// docs/providers/docker.md has the keys and the limits.
package docker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/attached"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/container"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// probeTimeout is how long the engine has to answer at start-up.
const probeTimeout = 15 * time.Second

// keys are those of a profile's docker block.
type keys struct {
	Image   string `yaml:"image"`
	Runtime string `yaml:"runtime"`
	Host    string `yaml:"host"`
	Context string `yaml:"context"`
}

type provider struct {
	engine       *daemon
	images       *imageSource
	roots        *rootStore
	stores       *storeReader
	redirector   redirector
	settings     providers.Settings
	runtime      string
	gVisor       bool
	cores        int
	guest        guestProgram
	site         program.Site
	capabilities wire.Capabilities
	// pollsMemory says that the engine has no memory cgroup, so that the guest holds the limit.
	pollsMemory bool
	// mountsSubpaths says that the engine can mount a folder of a volume.
	mountsSubpaths bool
	// dataDir is the engine's own folder, or empty if that is on another machine.
	dataDir string
	// writable says that sandboxes have a writable root. rootLacks, unless nil, is why this engine cannot give one.
	writable  bool
	rootLacks error
}

// New is the providers.Factory of the type docker.
func New(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	made, _, err := providers.Make(ctx, newProvider, settings) // so that a wrapper inherits its abilities
	return made, err
}

func newProvider(ctx context.Context, settings providers.Settings) (providers.Provider, error) {
	var k keys
	if err := settings.Decode(&k); err != nil {
		return nil, err
	}
	engine, err := connect(k.Host, k.Context)
	if err != nil {
		return nil, err
	}
	asking, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	info, err := engine.Info(asking)
	if err != nil {
		return nil, fmt.Errorf("the engine at %s does not answer: %w", engine.DaemonHost(), err)
	}
	if settings.AttachTo != "" {
		return attached.New(settings, environment{engine, settings.AttachTo}, false), nil
	}

	p := &provider{engine: &daemon{Client: engine}, settings: settings, cores: info.NCPU}
	p.images = &imageSource{engine: p.engine, settings: settings, name: cmp.Or(k.Image, container.BaseImage), architecture: machines[info.Architecture].goarch}
	p.roots = &rootStore{engine: p.engine, images: p.images, owner: settings.Owner}
	p.mountsSubpaths = versions.GreaterThanOrEqualTo(engine.ClientVersion(), subpathAPI)
	if p.runtime, p.gVisor, err = chooseRuntime(k.Runtime, info); err != nil {
		return nil, err
	}
	if err := p.check(info); err != nil {
		return nil, err
	}
	if p.guest, err = findGuest(settings.Guest, info.Architecture); err != nil {
		return nil, err
	}
	p.site = container.Site(settings, p.images.name)
	p.dataDir = localDataDir(engine.DaemonHost(), info)
	p.pollsMemory = !info.MemoryLimit && !p.gVisor
	p.rootLacks = lacksForRoot(info, p.gVisor)
	if settings.WritableRoot {
		p.rootLacks = p.CheckWritableRoot(ctx)
		p.writable = p.rootLacks == nil
	}
	p.stores = newStoreReader(p.engine, p.runtime, p.guest, settings)
	p.redirector = redirector{p.engine, p.runtime, settings.Log}
	p.capabilities = p.claim(info)
	if p.writable {
		own, _ := engine.ImageInspect(ctx, p.images.name) // the first sandbox may have to pull it
		p.capabilities.DefaultImageID = own.ID
	}
	p.capabilities.Transparent = !p.gVisor && p.redirector.works(ctx, info, p.guest, settings)
	return p, nil
}

func (p *provider) check(info system.Info) error {
	if info.OSType != "linux" {
		return fmt.Errorf("the engine runs %s containers, and sandboxes are Linux", info.OSType)
	}
	if !p.mountsSubpaths && strings.Contains(info.OperatingSystem, "Docker Desktop") {
		return fmt.Errorf("this Docker Desktop has the engine %s, which cannot mount part of a volume; upgrade it to one with 26 or later", info.ServerVersion)
	}
	if _, err := reference.ParseAnyReference(p.images.name); err != nil {
		return fmt.Errorf("%q is not the name of an image: %w", p.images.name, err)
	}
	return nil
}

// claim goes by what the engine says of its kernel: a rootless one may have no cgroups.
func (p *provider) claim(info system.Info) wire.Capabilities {
	can := container.Capabilities(p.settings, p.site)
	if p.writable {
		can = container.Capabilities(p.settings, container.WritableSite(p.settings))
		named, _ := guard.NormaliseImage(p.images.name) // it may be an image's id
		can.WritableRoot, can.DefaultImage = true, cmp.Or(named, p.images.name)
	}
	can.Brokered, can.Snapshots = true, true
	can.Isolation, can.Enforces = wire.IsolationContainer, []wire.Limit{wire.LimitNetwork, wire.LimitDisk}
	if p.gVisor {
		can.Isolation = wire.IsolationGVisor
	}
	if info.MemoryLimit || p.pollsMemory {
		can.Enforces = append(can.Enforces, wire.LimitMemory)
	}
	if info.CPUCfsQuota {
		can.Enforces = append(can.Enforces, wire.LimitCPU)
	}
	// Under gVisor the cgroup counts its kernel's threads, and reaching the limit crashes that.
	if info.PidsLimit && !p.gVisor {
		can.Enforces = append(can.Enforces, wire.LimitPids)
	}
	return can
}

func (p *provider) Capabilities() wire.Capabilities { return p.capabilities }

// CheckWritableRoot implements providers.RootChecker.
func (p *provider) CheckWritableRoot(ctx context.Context) error {
	if p.rootLacks != nil || p.writable {
		return p.rootLacks
	}
	return rootProbe{p.engine, p.runtime, p.guest, p.settings.Owner}.run(ctx)
}

func (p *provider) enforces(limit wire.Limit) bool {
	return slices.Contains(p.capabilities.Enforces, limit)
}
