package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Options describe a sandbox on a Machine.
type Options struct {
	Settings   providers.Settings
	Handle     providers.Handle
	Created    bool
	Generation uint64
	// Existing is the Ref's. Started says that the caller has just started the machine.
	Existing, Started bool
	// ConfigHash is a digest of the settings, which the machine remembers until it is started again.
	ConfigHash string

	// Root is the helper's own folder, relative to the home. Workspace is that, or absolute.
	Root, Workspace string
	// UploadToWorkspace is for a service that may take uploads nowhere else.
	UploadToWorkspace bool
	// Narrow says that Exec is slow, runs few scripts at once and keeps 24,000 characters.
	// A job is then never held up by its output, whose middle is dropped if there is much.
	Narrow bool
	// Attached says that nothing may be killed.
	Attached bool
}

// A Sandbox is a providers.Sandbox that holds no connection, and so is never Lost.
type Sandbox struct {
	machine Machine
	options Options
	remote  description
	site    program.Site
}

// Attach greets a machine, and takes it over from older generations.
func Attach(ctx context.Context, machine Machine, options Options) (*Sandbox, error) {
	s := &Sandbox{machine: machine, options: options, remote: description{Boot: rand.Text()}}
	r, err := s.call(ctx, request{Op: "hello", ConfigHash: options.ConfigHash, Started: options.Started, Existing: options.Existing})
	if err != nil {
		return nil, err
	}
	if s.remote = r.Machine; s.remote.Boot == "" || len(s.remote.Boot) > 64 {
		return nil, errors.New("the machine did not describe itself")
	}
	s.site = program.Site{
		User: s.remote.User, Home: s.remote.Home, Temp: s.remote.Temp, SystemPath: strings.Split(s.remote.Path, ":"),
		Path: options.Settings.Path, Env: options.Settings.Env, Toolchain: toolchain(options.Settings),
	}
	return s, nil
}

// toolchain assumes only Python, which the helper needs anyway.
func toolchain(settings providers.Settings) program.Toolchain {
	tools := settings.Toolchain
	if tools.Runtimes == nil {
		tools.Runtimes = map[string][]string{"python": {"python3"}}
	}
	if tools.Installers == nil {
		tools.Installers = map[string][]string{wire.EcosystemPython: {"python3", "-m", "pip", "install"}}
	}
	return program.Toolchain{Toolchain: tools}
}

// Capabilities returns what a Sandbox can do. It promises no isolation and no limit.
func Capabilities(settings providers.Settings, attached bool) wire.Capabilities {
	tools := toolchain(settings)
	can := wire.Capabilities{
		Operations: []wire.Op{wire.OpRun, wire.OpCode}, Languages: slices.Sorted(maps.Keys(tools.Runtimes)),
		Movable: true, Collects: true, Attached: attached,
	}
	if !attached {
		can.Operations, can.Ecosystems = wire.SandboxOps(), slices.Sorted(maps.Keys(tools.Installers))
	}
	return can
}

// Stale reports whether the machine was started under another ConfigHash.
func (s *Sandbox) Stale() bool { return s.remote.ConfigHash != s.options.ConfigHash }

// Info implements providers.Sandbox.
func (s *Sandbox) Info() providers.Info {
	return providers.Info{Handle: s.options.Handle, Boot: s.remote.Boot, Created: s.options.Created}
}

// Lost implements providers.Sandbox.
func (*Sandbox) Lost() <-chan struct{} { return nil }

// Close implements providers.Sandbox.
func (*Sandbox) Close() error { return nil }
