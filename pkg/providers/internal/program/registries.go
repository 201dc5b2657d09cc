package program

import (
	"path"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// useRegistries returns the variables that tell installers where to fetch from and where to install.
// The profile's own variables go over them.
func (s *Site) useRegistries(e *providers.Egress) map[string]string {
	s.found = e.Registries
	env := map[string]string{"PIP_BREAK_SYSTEM_PACKAGES": "1"}
	if !s.writableRoot() { // so each tool installs into the home, whatever the image meant
		env["npm_config_prefix"], env["GOPATH"], env["CARGO_HOME"] = path.Join(s.Home, prefix), path.Join(s.Home, "go"), path.Join(s.Home, ".cargo")
	}
	for ecosystem, names := range registryVariables {
		for _, name := range names {
			if registry := s.registry(ecosystem); registry != "" {
				env[name] = registry
			}
		}
	}
	if e.Open { // or each tool's look for a newer self would be a denial
		env["PIP_DISABLE_PIP_VERSION_CHECK"], env["npm_config_update_notifier"] = "1", "false"
	}
	return env
}

// registryVariables point a tool that is typed in a shell at the profile's registry.
var registryVariables = map[string][]string{
	wire.EcosystemPython: {"PIP_INDEX_URL", "UV_DEFAULT_INDEX"},
	wire.EcosystemNode:   {"npm_config_registry"},
	wire.EcosystemGo:     {"GOPROXY"},
}

// registry returns the one that an installer must be told of, or "" to leave it its own.
func (s *Site) registry(ecosystem string) string {
	if declared := s.Registries[ecosystem]; len(declared) > 0 {
		return declared[0]
	}
	if ecosystem != wire.EcosystemNode {
		return ""
	}
	// npm looks for the image's settings beneath its prefix, which is now the home.
	if i := slices.IndexFunc(s.found[ecosystem], func(r providers.Registry) bool { return r.Scope == "" }); i >= 0 {
		return s.found[ecosystem][i].URL
	}
	return ""
}
