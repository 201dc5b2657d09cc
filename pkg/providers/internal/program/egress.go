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

// UseBroker points the site's programs at its guest's proxy, so that they work with no flags.
// It returns what the guest needs to offer that.
func (s *Site) UseBroker(e *providers.Egress, hasRunFolder bool) stream.Egress {
	guest := stream.Egress{InRunFolder: hasRunFolder}
	if e.Open {
		guest.Roots, guest.NodeShim = e.Roots, nodeShim
		s.nodeOptions = "--require=" + guest.Path(stream.NodeShimFile)
	}
	if guest.Roots != nil || s.writableRoot() {
		guest.PublicRoots = e.PublicRoots
	}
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
	maps.Copy(env, s.Env)
	proxy := proxyVariables(e, &guest)
	maps.Copy(env, proxy)
	s.Env = env
	if s.writableRoot() {
		for _, name := range slices.Sorted(maps.Keys(proxy)) {
			guest.Env = append(guest.Env, name+"="+proxy[name])
		}
	}
	return guest
}

func proxyVariables(e *providers.Egress, guest *stream.Egress) map[string]string {
	env := map[string]string{}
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
	}
	if e.Open && e.Roots != nil {
		for _, name := range wire.CAVariables() {
			env[name] = guest.Path(stream.BundleFile)
		}
		env["SYSTEM_WGETRC"] = guest.Path(stream.WgetrcFile) // built with GnuTLS, wget reads none of those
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
	if declared := s.Registries[ecosystem]; declared != "" || ecosystem != wire.EcosystemNode {
		return declared
	}
	// npm looks for the image's settings beneath its prefix, which is now the home.
	if i := slices.IndexFunc(s.found[ecosystem], func(r providers.Registry) bool { return r.Scope == "" }); i >= 0 {
		return s.found[ecosystem][i].URL
	}
	return ""
}
