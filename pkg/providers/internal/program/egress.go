package program

import (
	_ "embed"
	"maps"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
)

//go:embed fetch.js
var nodeShim string

// UseBroker points the site's programs at its guest's proxy, so that they work with no flags.
// It returns what the guest needs to offer that.
func (s *Site) UseBroker(e *providers.Egress, hasRunFolder bool) stream.Egress {
	guest := stream.Egress{InRunFolder: hasRunFolder}
	if e.Open {
		guest.NodeShim = nodeShim
		s.nodeOptions = "--require=" + guest.Path(stream.NodeShimFile)
	}
	trust := s.useRoots(e, &guest)
	env := s.useRegistries(e, &guest)
	maps.Copy(env, s.Env)
	proxy := proxyVariables(e)
	maps.Copy(proxy, trust)
	maps.Copy(env, proxy)
	s.Env = env
	if s.writableRoot() {
		for _, name := range slices.Sorted(maps.Keys(proxy)) {
			guest.Env = append(guest.Env, name+"="+proxy[name])
		}
	}
	return guest
}

func proxyVariables(e *providers.Egress) map[string]string {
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
	return env
}
