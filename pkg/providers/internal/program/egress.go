package program

import (
	_ "embed"
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

var (
	//go:embed fetch.js
	nodeShim string
	//go:embed npm.js
	npmStarter string
)

// A Guest says what a sandbox's guest can do for its network, as in stream.Welcome.
type Guest struct{ HasRunFolder, Transparent, PlainHTTP bool }

// UseBroker points the site's programs at its guest's proxy, so that they work with no flags.
// It returns what the guest needs to offer that.
func (s *Site) UseBroker(e *providers.Egress, can Guest) stream.Egress {
	guest := stream.Egress{InRunFolder: can.HasRunFolder}
	switch {
	case !e.Open:
	case !can.Transparent, e.NeedsProxy && can.HasRunFolder: // in /tmp a job could remove the shim, and Node would not start
		guest.NodeShim = nodeShim
		s.nodeOptions = "--require=" + guest.Path(stream.NodeShimFile)
	case !s.writableRoot(): // which has no /node_modules
		guest.NpmStarter, guest.NpmPath = npmStarter, s.variable("PATH")
		s.starters = guest.Path(stream.StarterFolder)
	}
	trust := s.useRoots(e, &guest)
	env := s.useRegistries(e, &guest)
	maps.Copy(env, s.Env)
	proxy := proxyVariables(e, can)
	maps.Copy(proxy, trust)
	maps.Copy(env, proxy)
	s.Env = env
	if proxies := s.variable("GOPROXY"); e.Filtered && strings.Contains(proxies, "|") {
		s.Env["GOPROXY"] = goProxy(strings.Split(proxies, "|"))
	}
	if s.writableRoot() {
		for _, name := range slices.Sorted(maps.Keys(proxy)) {
			guest.Env = append(guest.Env, name+"="+proxy[name])
		}
	}
	return guest
}

// variable returns the value that jobs get.
func (s *Site) variable(name string) string {
	for _, variable := range s.environment(nil) {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value
		}
	}
	return ""
}

func proxyVariables(e *providers.Egress, can Guest) map[string]string {
	env := map[string]string{}
	both := func(name, value string) { env[name], env[strings.ToLower(name)] = value, value }
	both("HTTPS_PROXY", "http://"+stream.ProxyAddress)
	both("HTTP_PROXY", "")
	both("ALL_PROXY", "")
	both("NO_PROXY", "")
	if !e.Loopback || can.PlainHTTP {
		both("HTTP_PROXY", "http://"+stream.ProxyAddress)
	}
	// If localhost can be on either side, the guest sorts it out.
	if !e.Loopback {
		both("NO_PROXY", "localhost,127.0.0.1,::1,0.0.0.0")
	}
	if e.Open {
		env["NODE_USE_ENV_PROXY"] = "1"
	}
	return env
}
