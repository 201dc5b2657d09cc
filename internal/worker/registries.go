package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// surveyPatience allows for the pull of an image.
const surveyPatience = 15 * time.Minute

// downloadHosts are where the indexes that keep their files elsewhere keep them.
var downloadHosts = map[string][]string{
	"pypi.org":        {"files.pythonhosted.org"},
	"test.pypi.org":   {"test-files.pythonhosted.org"},
	"index.crates.io": {"static.crates.io"},
}

// A source is a registry that the broker can reach.
type source struct {
	ecosystem string
	url       *url.URL
}

// sourceOf reports false for a URL that the broker cannot reach.
func sourceOf(ecosystem, registryURL string) (source, bool) {
	u, err := url.Parse(strings.TrimPrefix(registryURL, "sparse+"))
	if err != nil || u.Scheme != "https" || u.Host == "" {
		return source{}, false
	}
	u.User = nil
	return source{ecosystem, u}, true
}

func (s source) host() string { return strings.TrimSuffix(strings.ToLower(s.url.Host), ":443") }

func (s source) hosts() []string { return append([]string{s.host()}, downloadHosts[s.host()]...) }

// ecosystems lists those whose registries matter: permitted, possible, and with a network to reach them over.
func (p *profile) ecosystems() []string {
	install, can := p.config.Policy.Permissions.PackageInstall, p.public.Capabilities
	if install == nil || !can.Brokered || p.config.Policy.NetworkEgress == config.EgressDeny {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(install.Ecosystems), func(e string) bool {
		return !slices.Contains(can.Ecosystems, e) && p.config.Backend.Registries[e] == ""
	})
}

// survey asks a new sandbox's installers for the registries that the profile
// does not name. No job has run there, so no agent has had a say.
func (w *Worker) survey(ctx context.Context, p *profile, progress func(string)) (found map[string][]providers.Registry, err error) {
	unnamed := slices.DeleteFunc(p.ecosystems(), func(e string) bool { return p.config.Backend.Registries[e] != "" })
	if len(unnamed) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, surveyPatience)
	defer cancel()
	// No agent has an empty tenant. The same scope each time means that a crash leaks one at most.
	ref := providers.Ref{Scope: wire.Address{Agent: w.node, Profile: p.config.Name}.Scope(wire.PerRuntime), Progress: progress}
	if !w.scopes.enter(ctx, ref.Scope) {
		return nil, context.Cause(ctx)
	}
	defer w.scopes.leave(ref.Scope)
	sandbox, err := openPristine(ctx, p.provider, ref)
	if err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if failure := errors.Join(sandbox.Close(), p.provider.Destroy(ctx, sandbox.Info().Handle)); failure != nil {
			w.log.Warn().Err(failure).Str("event", "cleanup_failed").Msg("could not remove the sandbox that was asked for its registries")
		}
	}()

	found = map[string][]providers.Registry{}
	if surveyor, ok := sandbox.(providers.Surveyor); ok {
		for _, ecosystem := range unnamed {
			if found[ecosystem], err = surveyor.Registries(ctx, ecosystem); err != nil {
				return nil, fmt.Errorf("%w; package_registries can name the registry of %s instead", err, ecosystem)
			}
		}
	}
	return found, nil
}

func openPristine(ctx context.Context, provider providers.Provider, ref providers.Ref) (providers.Sandbox, error) {
	sandbox, err := provider.Open(ctx, ref)
	if err != nil || sandbox.Info().Created {
		return sandbox, err
	}
	if err := errors.Join(sandbox.Close(), provider.Destroy(ctx, sandbox.Info().Handle)); err != nil { // left by a crash
		return nil, err
	}
	return provider.Open(ctx, ref)
}

// sources joins the registries that the profile names to those that were
// found, and says which ecosystems are left with none that the broker can reach.
func (p *profile) sources(found map[string][]providers.Registry) (sources []source, unreachable []string) {
	all := map[string][]providers.Registry{}
	for _, ecosystem := range p.ecosystems() {
		if all[ecosystem] = found[ecosystem]; p.config.Backend.Registries[ecosystem] != "" {
			all[ecosystem] = []providers.Registry{{URL: p.config.Backend.Registries[ecosystem]}}
		}
	}
	for _, ecosystem := range slices.Sorted(maps.Keys(all)) {
		before := len(sources)
		for _, registry := range all[ecosystem] {
			if s, ok := sourceOf(ecosystem, registry.URL); ok {
				sources = append(sources, s)
			}
		}
		if len(sources) == before {
			unreachable = append(unreachable, ecosystem)
		}
	}
	return sources, unreachable
}
