package worker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/daytona"
	"github.com/sandyard-project/sandyard/pkg/providers/docker"
	"github.com/sandyard-project/sandyard/pkg/providers/e2b"
	"github.com/sandyard-project/sandyard/pkg/providers/ec2ssm"
	"github.com/sandyard-project/sandyard/pkg/providers/kubernetes"
	"github.com/sandyard-project/sandyard/pkg/providers/local"
	"github.com/sandyard-project/sandyard/pkg/providers/subprocess"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A profile is one configured kind of sandbox, ready for use.
type profile struct {
	config   *config.Profile
	public   wire.Profile
	provider providers.Provider
	rules    guard.Chain
	// unenforceable, if set, refuses every job.
	unenforceable *wire.Error

	spares chan spare // on offer

	making   chan struct{} // a lock on the rest
	outlet   *outlet
	failure  error // to make one
	failedAt time.Time
}

func (w *Worker) factories() map[string]providers.Factory {
	all := map[string]providers.Factory{
		"local": local.New, "subprocess": subprocess.New, "docker": docker.New, "kubernetes": kubernetes.New,
		"daytona": daytona.New, "e2b": e2b.New, "ec2_ssm": ec2ssm.New,
	}
	maps.Copy(all, w.options.Plugins.Providers)
	return all
}

func (w *Worker) loadProfiles(ctx context.Context) error {
	all := w.options.Config.parsed
	if err := checkSecretsUnshared(all); err != nil {
		return err
	}
	if all.Blank() {
		w.log.Warn().Str("event", "config_warning").Msgf("%s holds no keys, so the built-in configuration applies", all.Path)
	}
	for _, name := range slices.Sorted(maps.Keys(all.Profiles)) {
		p, err := w.loadProfile(ctx, all.Profiles[name])
		if err != nil {
			return err
		}
		w.profiles[name] = p
		w.advert.Profiles = append(w.advert.Profiles, p.public)
		for _, warning := range p.warnings() {
			w.log.Warn().Str("event", "config_warning").Str("profile", name).Msg(warning)
		}
	}
	return nil
}

func (w *Worker) loadProfile(ctx context.Context, c *config.Profile) (*profile, error) {
	all := w.options.Config.parsed
	rules, err := guard.NewChain(c.Backend.Rules, w.options.Plugins.Rules)
	if err != nil {
		return nil, all.Errorf([]string{"profiles", c.Name, c.Type, "package_rules"}, "%v", err)
	}
	factories := w.factories()
	factory, known := factories[c.Type]
	if !known {
		return nil, all.Errorf([]string{"profiles", c.Name, "type"}, "this worker has no provider %q; it has %s",
			c.Type, strings.Join(slices.Sorted(maps.Keys(factories)), ", "))
	}

	settings := w.settings(c.Type)
	settings.Profile, settings.Env, settings.Path = c.Name, c.Env, c.Path
	settings.ConfigDir = filepath.Dir(all.Path)
	settings.Log = w.log.With().Str("profile", c.Name).Logger()
	settings.Toolchain = providers.Toolchain{Runtimes: c.Backend.Runtimes, Installers: c.Backend.Installers, Registries: c.Backend.Registries}
	settings.Limits = providers.Limits{
		MemoryMB: c.Policy.MemoryMB, CPU: c.Policy.CPU, Pids: c.Policy.Pids, DiskMB: c.Policy.DiskMB,
		ReadPaths: c.Policy.ReadPaths, WritePaths: c.Policy.WritePaths,
	}
	p := &profile{config: c, rules: rules, making: make(chan struct{}, 1), spares: make(chan spare)}
	settings.Impersonate, settings.Network = p.impersonates(), p.network()
	switch c.Environment {
	case config.EnvironmentManaged:
	case config.EnvironmentAttached:
		settings.AttachTo = c.AttachTo
	}
	decoded := false
	var badKey error
	settings.Decode = func(into any) error {
		decoded, badKey = true, c.DecodeBackend(into)
		return badKey
	}
	provider, err := factory(ctx, settings)
	if err == nil && !decoded {
		_ = settings.Decode(&struct{}{}) // a provider that reads no keys has none
	}
	if badKey != nil {
		return nil, badKey
	}
	if err != nil {
		return nil, all.Errorf([]string{"profiles", c.Name, "type"}, "the %s provider cannot be used: %v", c.Type, err)
	}

	p.provider, p.public = provider, wire.Profile{
		Name: c.Name, Type: c.Type, Scope: c.Scope, Policy: c.Policy.Permissions, Capabilities: provider.Capabilities(), Digest: c.Digest(),
		Extensions: all.Extensions.Enabled,
	}
	p.public.Audience = p.audience()
	p.public.Policy.BackgroundTimeout = wire.MillisOf(cmp.Or(c.Policy.BackgroundTimeout, defaultBackgroundTimeout))
	if _, measures := provider.(providers.Meter); p.enforces(wire.LimitDisk) && !measures {
		return nil, fmt.Errorf("the %s provider claims %s, and is not a providers.Meter", c.Type, wire.LimitDisk)
	}
	p.public.Limits, p.unenforceable = p.limitsInForce(), p.checkEnforceable()
	if settings, err := w.brokerConfig(p, nil); err != nil {
		return nil, err
	} else if _, err := egress.New(settings); err != nil {
		return nil, all.Errorf([]string{"profiles", c.Name, "policy"}, "%v", err)
	}
	return p, nil
}

// settings returns what does not depend on the profile.
func (w *Worker) settings(providerType string) providers.Settings {
	hidden := append([]string{w.options.StateDir}, w.options.Hidden...)
	settings := providers.Settings{
		Owner: w.node, StateDir: filepath.Join(w.options.StateDir, providerType), Hidden: hidden, Guest: w.options.Guest,
		Decode: func(any) error { return nil }, Log: w.log,
	}
	if w.options.Credentials != "" {
		settings.Hidden = append(settings.Hidden, w.options.Credentials)
	}
	settings.Hidden = append(settings.Hidden, secretFiles(w.options.Config.parsed)...)
	slices.Sort(settings.Hidden)
	settings.Fleet, settings.Prove = w.creds.Trust.Root(), func(scope wire.Digest, nonce [32]byte) []byte {
		return (&wire.Proof{Scope: scope, Nonce: nonce}).Seal(w.creds.Signer)
	}
	return settings
}

// holds reports whether a sandbox is of the kind that the profile makes now.
func (p *profile) holds(sandbox *queue.SandboxRecord) bool {
	return p.config.Type == sandbox.Type && p.public.Capabilities.Attached == sandbox.Attached
}

// profileOf returns nil if a sandbox's profile has been removed, or changed to another kind.
func (w *Worker) profileOf(sandbox *queue.SandboxRecord) *profile {
	if p := w.profiles[sandbox.Profile]; p != nil && p.holds(sandbox) {
		return p
	}
	return nil
}

// providerOf returns a provider that can reach an existing sandbox, whatever became of its profile.
func (w *Worker) providerOf(ctx context.Context, sandbox *queue.SandboxRecord) (providers.Provider, error) {
	if p := w.profileOf(sandbox); p != nil {
		return p.provider, nil
	}
	factory, known := w.factories()[sandbox.Type]
	if !known {
		return nil, fmt.Errorf("this worker has no provider %q", sandbox.Type)
	}
	return factory(ctx, w.settings(sandbox.Type))
}
