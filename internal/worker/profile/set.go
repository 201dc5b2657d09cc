// Package profile joins each configured profile to its provider. It decides what the
// provider can enforce, which requests may run, and which hosts a sandbox may reach.
package profile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/scopelock"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Options say how to load a Set. Config, Credentials, Providers and Locks are required.
type Options struct {
	Config *config.Config
	// Node is the worker's id, and Guest the path of the guest program.
	Node, Guest string
	// StateDir gets a folder for each type of provider.
	StateDir string
	// CredentialsPath and Hidden are kept from sandboxes, as are StateDir and the configuration's secrets.
	CredentialsPath string
	Hidden          []string
	Credentials     *creds.Credentials
	// Providers holds every factory, built in or not, by a profile's type.
	Providers map[string]providers.Factory
	Rules     map[string]guard.Rule
	// Locks keeps a sweep off the sandbox of a survey.
	Locks *scopelock.Locks
	Log   zerolog.Logger
}

// providerSettings returns the settings that do not depend on a profile.
func (o *Options) providerSettings(providerType string) providers.Settings {
	hidden := slices.Concat([]string{o.StateDir}, o.Hidden, o.Config.SecretFiles())
	if o.CredentialsPath != "" {
		hidden = append(hidden, o.CredentialsPath)
	}
	slices.Sort(hidden)
	return providers.Settings{
		Owner: o.Node, StateDir: filepath.Join(o.StateDir, providerType), Hidden: hidden, Guest: o.Guest, Log: o.Log,
		Images: o.Config.Images.Settings(),
		Decode: func(any) error { return nil },
		Fleet:  o.Credentials.Trust.Root(),
		Prove: func(scope wire.Digest, nonce [32]byte) []byte {
			return (&wire.Proof{Scope: scope, Nonce: nonce}).Seal(o.Credentials.Signer)
		},
	}
}

// A Set holds the profiles of one configuration. It is safe for concurrent use.
type Set struct {
	options *Options
	byName  map[string]*Profile
	sorted  []*Profile

	openingKeys []wire.OpeningKey
}

// Load makes each profile's provider, checks the configuration against them, and logs each warning once.
// It starts no sandbox and no goroutine.
func Load(ctx context.Context, o Options) (*Set, error) {
	if err := o.Config.CheckSecretsUnshared(); err != nil {
		return nil, err
	}
	if o.Config.Blank() {
		o.Log.Warn().Str("event", "config_warning").Msgf("%s holds no keys, so the built-in configuration applies", o.Config.Path)
	}
	s := &Set{options: &o, byName: map[string]*Profile{}, openingKeys: openingKeysOf(o.Credentials.Secrets())}
	for _, name := range slices.Sorted(maps.Keys(o.Config.Profiles)) {
		p, err := newProfile(ctx, &o, o.Config.Profiles[name])
		if err != nil {
			return nil, err
		}
		s.byName[name], s.sorted = p, append(s.sorted, p)
		for _, warning := range warnings(p) {
			p.log.Warn().Str("event", "config_warning").Msg(warning)
		}
	}
	return s, nil
}

// Get returns the profile with this name, or nil.
func (s *Set) Get(name string) *Profile { return s.byName[name] }

// All returns the profiles in the order of their names. The caller must not change the slice.
func (s *Set) All() []*Profile { return s.sorted }

// Of returns a sandbox's profile, or nil if that has been removed or changed to another kind.
func (s *Set) Of(sandbox *queue.SandboxRecord) *Profile {
	if p := s.byName[sandbox.Profile]; p != nil && p.Holds(sandbox) {
		return p
	}
	return nil
}

// ProviderOf returns a provider that can reach an existing sandbox, whatever became of its profile.
func (s *Set) ProviderOf(ctx context.Context, sandbox *queue.SandboxRecord) (providers.Provider, error) {
	if p := s.Of(sandbox); p != nil {
		return p.Provider, nil
	}
	factory, known := s.options.Providers[sandbox.Provider()]
	if !known {
		return nil, fmt.Errorf("this worker has no provider %q", sandbox.Provider())
	}
	return factory(ctx, s.options.providerSettings(sandbox.Provider()))
}

// Providers returns those of the profiles, and one for each other type that an earlier configuration
// has left state for. If some cannot be made, it returns the rest together with the error.
func (s *Set) Providers(ctx context.Context) ([]providers.Provider, error) {
	var all []providers.Provider
	var errs []error
	unused := maps.Clone(s.options.Providers)
	for _, p := range s.sorted {
		all = append(all, p.Provider)
		delete(unused, p.Config.Type)
	}
	for providerType, factory := range unused {
		settings := s.options.providerSettings(providerType)
		if state, _ := os.ReadDir(settings.StateDir); len(state) == 0 {
			continue
		}
		if provider, err := factory(ctx, settings); err != nil {
			errs = append(errs, fmt.Errorf("the %s provider: %w", providerType, err))
		} else {
			all = append(all, provider)
		}
	}
	return all, errors.Join(errs...)
}

// Outlived reports whether a sandbox's lifetime is over, or it has gone unused for its profile's destroy_after.
func (s *Set) Outlived(sandbox *queue.SandboxRecord) bool {
	if sandbox.Tenure.Over(time.Now()) {
		return true
	}
	p := s.Of(sandbox)
	return p != nil && p.Config.DestroyAfter > 0 && time.Since(sandbox.LastUsed.Time()) >= p.Config.DestroyAfter
}

// Survey finds the registries of every profile, so that no job has to wait for that. It logs a failure,
// and the next job tries again. When it returns, also because ctx has ended, its sandboxes are removed.
func (s *Set) Survey(ctx context.Context) {
	for _, p := range s.sorted {
		if len(p.registries.unnamed()) == 0 {
			continue
		}
		if _, err := p.broker.get(ctx, nil); err != nil && ctx.Err() == nil {
			p.log.Warn().Err(err).Str("event", "survey_failed").Msg("could not prepare the profile's network; its next job tries again")
		}
	}
}

// Expansions returns the hosts that `registries` and `github` stand for in a
// profile's network_allow. Finding them may start a sandbox, which it removes.
func (s *Set) Expansions(ctx context.Context, name string, progress func(string)) (map[string][]string, error) {
	p := s.byName[name]
	if p == nil || !p.Public.Capabilities.Brokered || p.Config.Policy.NetworkEgress == egress.Deny {
		return nil, nil
	}
	b, err := p.broker.get(ctx, progress)
	if err != nil {
		return nil, err
	}
	expansions := map[string][]string{}
	for _, entry := range p.Config.Policy.NetworkAllow {
		if isGroup(entry) {
			expansions[entry] = expand(entry, b.sources)
		}
	}
	return expansions, nil
}
