package program

import (
	"fmt"
	"path"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// useRegistries returns the variables that tell installers where to fetch from and where to install,
// and gives the guest what cargo takes only from a file. The profile's own variables go over them.
func (s *Site) useRegistries(e *providers.Egress, guest *stream.Egress) map[string]string {
	s.found = e.Registries
	env := map[string]string{"PIP_BREAK_SYSTEM_PACKAGES": "1"}
	set := func(value string, names ...string) {
		for _, name := range names {
			if value != "" {
				env[name] = value
			}
		}
	}
	guest.CargoFile = "/.cargo/config.toml" // for every user, and beneath each one's own
	if !s.writableRoot() {                  // so each tool installs into the home, whatever the image meant
		env["npm_config_prefix"], env["GOPATH"], env["CARGO_HOME"] = path.Join(s.Home, prefix), path.Join(s.Home, "go"), path.Join(s.Home, ".cargo")
		guest.CargoFile = path.Join(s.Home, guest.CargoFile)
	}

	if indexes := s.Registries[wire.EcosystemPython]; len(indexes) > 0 {
		set(indexes[0], "PIP_INDEX_URL")
		set(strings.Join(indexes[1:], " "), "PIP_EXTRA_INDEX_URL")
	}
	if indexes := s.knownRegistries(wire.EcosystemPython); len(indexes) > 0 { // uv reads none of pip's settings
		if indexes[0] != pythonIndex {
			set(indexes[0], "UV_DEFAULT_INDEX")
		}
		set(strings.Join(indexes[1:], " "), "UV_INDEX")
	}
	if registries := s.knownRegistries(wire.EcosystemNode); len(registries) > 0 {
		set(registries[0], "npm_config_registry", "pnpm_config_registry")
		// These put a slash of their own before a name.
		set(strings.TrimSuffix(registries[0], "/"), "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "COREPACK_NPM_REGISTRY")
	}
	set(goProxy(s.Registries[wire.EcosystemGo]), "GOPROXY")
	if indexes := s.Registries[wire.EcosystemCargo]; len(indexes) > 0 {
		for _, line := range cargoSettings(indexes[0]) {
			guest.CargoSettings += line + "\n"
		}
	}

	if e.Open {
		set("http://"+stream.ProxyAddress, "YARN_HTTPS_PROXY") // Yarn 2 and later ignore HTTPS_PROXY
		// Or each tool's call home would be a denial. Yarn fails on a YARN_ variable that it does not know.
		set("1", "PIP_DISABLE_PIP_VERSION_CHECK")
		set("false", "npm_config_update_notifier", "pnpm_config_update_notifier", "YARN_ENABLE_TELEMETRY")
	}
	return env
}

// registries returns those that an ecosystem's installer must be told of, the main one first, or none to leave it its own.
func (s *Site) registries(ecosystem string) []string {
	if ecosystem == wire.EcosystemNode { // npm looks for the image's settings beneath its prefix, which is now the home
		return s.knownRegistries(ecosystem)
	}
	return s.Registries[ecosystem]
}

// knownRegistries returns those that the profile declares, or else those that the survey found for every package.
func (s *Site) knownRegistries(ecosystem string) []string {
	urls := s.Registries[ecosystem]
	if len(urls) > 0 {
		return urls
	}
	for _, found := range s.found[ecosystem] {
		if found.Scope == "" {
			urls = append(urls, found.URL)
		}
	}
	return urls
}

// goProxy has go try the next proxy only for a module that one lacks, and never after a refusal.
func goProxy(proxies []string) string { return strings.Join(proxies, ",") }

// cargoSettings returns the lines of TOML that put an index in the place of the default one, for dependencies too.
func cargoSettings(index string) []string {
	if strings.HasPrefix(index, "http") && !strings.HasSuffix(index, ".git") {
		index = "sparse+" + index
	}
	if strings.HasPrefix(index, "sparse+") {
		index = strings.TrimSuffix(index, "/") + "/"
	}
	if index == cargoIndex { // cargo refuses one source under two names
		return nil
	}
	return []string{`source.crates-io.replace-with="sandyard"`, fmt.Sprintf("source.sandyard.registry=%q", index)}
}
