package profile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	surveyTimeout  = 15 * time.Minute // allows for the pull of an image
	cleanupTimeout = 2 * time.Minute
)

// registries says which package registries matter to a profile's broker.
type registries struct {
	config *config.Profile
	// ecosystems are those that are permitted, possible, and have a network to be reached over.
	ecosystems []string
}

func registriesOf(c *config.Profile, can wire.Capabilities) registries {
	r := registries{config: c}
	if install := c.Policy.Permissions.PackageInstall; install != nil && can.Brokered && c.Policy.NetworkEgress != egress.Deny {
		r.ecosystems = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(install.Ecosystems))), func(e string) bool {
			return !slices.Contains(can.Ecosystems, e) && len(c.Backend.Registries[e]) == 0
		})
	}
	return r
}

// unnamed lists the ecosystems whose registries only a survey can tell.
func (r registries) unnamed() []string {
	return slices.DeleteFunc(slices.Clone(r.ecosystems), func(e string) bool { return r.config.Backend.Registries[e] != nil })
}

// sources joins the registries that the profile names to those that were
// found, and says which ecosystems are left with none that the broker can reach.
func (r registries) sources(found map[string][]providers.Registry) (sources []source, unreachable []string) {
	for _, ecosystem := range r.ecosystems {
		before := len(sources)
		for _, url := range r.config.Backend.Registries[ecosystem] {
			if s, ok := sourceOf(ecosystem, url); ok {
				sources = append(sources, s)
			}
		}
		for _, registry := range found[ecosystem] { // only for an ecosystem that has none named
			if s, ok := installersSource(ecosystem, registry.URL); ok {
				sources = append(sources, s)
			}
		}
		if len(sources) == before {
			unreachable = append(unreachable, ecosystem)
		}
	}
	return sources, unreachable
}

// survey asks a new sandbox's installers for the registries that the profile
// does not name. No job has run there, so no agent has had a say.
func survey(ctx context.Context, p *Profile, progress func(string)) (map[string][]providers.Registry, error) {
	unnamed := p.registries.unnamed()
	if len(unnamed) == 0 {
		return nil, nil
	}
	opening := ctx // the pull of an image takes as long as it takes
	if p.Public.Capabilities.DefaultImage == "" {
		var cancel func()
		opening, cancel = context.WithTimeout(ctx, surveyTimeout)
		defer cancel()
	}
	// No agent has an empty tenant. The scope is the same each time, so crashes leak one sandbox at most.
	ref := providers.Ref{Scope: wire.Address{Agent: p.options.Node, Profile: p.Config.Name}.Scope(wire.PerRuntime), Progress: progress}
	if err := p.options.Locks.Lock(opening, ref.Scope); err != nil {
		return nil, err
	}
	defer p.options.Locks.Unlock(ref.Scope)
	sandbox, err := openNew(opening, p.Provider, ref)
	if err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if err := destroy(ctx, p.Provider, sandbox); err != nil {
			p.log.Warn().Err(err).Str("event", "cleanup_failed").Msg("could not remove the sandbox that was asked for its registries")
		}
	}()

	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	found := map[string][]providers.Registry{}
	if surveyor := providers.SurveyorOf(sandbox); surveyor != nil {
		for _, ecosystem := range unnamed {
			if found[ecosystem], err = surveyor.Registries(ctx, ecosystem); err != nil {
				return nil, fmt.Errorf("%w; package_registries can name the registry of %s instead", err, ecosystem)
			}
		}
	}
	return found, nil
}

// openNew opens a sandbox with an empty volume, in place of any that a crash has left.
func openNew(ctx context.Context, provider providers.Provider, ref providers.Ref) (providers.Sandbox, error) {
	sandbox, err := provider.Open(ctx, ref)
	if err != nil || sandbox.Info().Created {
		return sandbox, err
	}
	if err := destroy(ctx, provider, sandbox); err != nil {
		return nil, err
	}
	return provider.Open(ctx, ref)
}

func destroy(ctx context.Context, provider providers.Provider, sandbox providers.Sandbox) error {
	return errors.Join(sandbox.Close(), provider.Destroy(ctx, sandbox.Info().Handle))
}
