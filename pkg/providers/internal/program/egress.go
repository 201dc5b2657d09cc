package program

import (
	_ "embed"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

//go:embed fetch.js
var nodeShim string

// GuestEgress returns what the guest needs to offer a broker.
func GuestEgress(e *providers.Egress) stream.Egress {
	if !e.Open {
		return stream.Egress{}
	}
	outfit := stream.Egress{Roots: e.Roots, NodeShim: nodeShim}
	if e.Roots != nil {
		outfit.PublicRoots = e.PublicRoots
	}
	return outfit
}

// UseBroker points the site's programs at its guest's proxy, so that they work with no flags.
func (s *Site) UseBroker(e *providers.Egress) {
	s.found = e.Registries
	env := map[string]string{
		// The root is read-only, so each tool installs into the home, whatever the image meant.
		"PIP_BREAK_SYSTEM_PACKAGES": "1", "npm_config_prefix": path.Join(s.Home, prefix),
		"GOPATH": path.Join(s.Home, "go"), "CARGO_HOME": path.Join(s.Home, ".cargo"),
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
	maps.Copy(env, s.Env)

	both := func(name, value string) { env[name], env[strings.ToLower(name)] = value, value }
	both("HTTPS_PROXY", "http://"+stream.ProxyAddress)
	both("HTTP_PROXY", "")
	both("ALL_PROXY", "")
	both("NO_PROXY", "")
	// If localhost can be on either side, the guest sorts out HTTPS, and plain HTTP stays inside.
	if !e.Loopback {
		both("HTTP_PROXY", "http://"+stream.ProxyAddress)
		both("NO_PROXY", "localhost,127.0.0.1,::1,0.0.0.0")
	}
	if e.Open {
		env["NODE_USE_ENV_PROXY"] = "1"
		s.nodeOptions = "--require=" + stream.NodeShimPath
	}
	if e.Open && e.Roots != nil {
		for _, name := range wire.CAVariables() {
			env[name] = stream.BundlePath
		}
		env["SYSTEM_WGETRC"] = stream.WgetrcPath // built with GnuTLS, wget reads none of those
	}
	s.Env = env
}

// registryVariables point a tool that is typed in a shell at the profile's registry.
var registryVariables = map[string][]string{
	wire.EcosystemPython: {"PIP_INDEX_URL", "UV_DEFAULT_INDEX"},
	wire.EcosystemNode:   {"npm_config_registry"},
	wire.EcosystemGo:     {"GOPROXY"},
}

// registry returns the one that an installer must be told of, or "" to leave it its own.
func (s *Site) registry(ecosystem string) string {
	if declared := s.Registries[ecosystem]; declared != "" || ecosystem != wire.EcosystemNode {
		return declared
	}
	// npm looks for the image's settings beneath its prefix, which is now the home.
	if i := slices.IndexFunc(s.found[ecosystem], func(r providers.Registry) bool { return r.Scope == "" }); i >= 0 {
		return s.found[ecosystem][i].URL
	}
	return ""
}
