package config

import (
	"cmp"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const defaultCacheMB, mostCacheMB = 20480, 1 << 30

// Settings returns what a provider is told.
func (i Images) Settings() providers.ImageSettings {
	return providers.ImageSettings{AuthFile: i.AuthFile, Mirrors: i.Mirrors, CacheMB: cmp.Or(i.CacheMB, defaultCacheMB)}
}

func (l *loader) images(key keyPath, i *Images) {
	l.optionalPath(key.child("auth_file"), &i.AuthFile)
	i.Mirrors = byName(l, key.child("mirrors"), i.Mirrors, l.registry, func(key keyPath, mirror string) {
		host, _, _ := strings.Cut(mirror, "/")
		l.registry(key, host)
	})
	if i.CacheMB > mostCacheMB {
		l.fail(key.child("cache_mb"), "is above %d", mostCacheMB)
	}
}

// registry returns the name that a normalised reference has for a registry.
func (l *loader) registry(key keyPath, host string) string {
	if !hostAndPort.MatchString(host) || strings.Contains(host, "*") {
		l.fail(key, "is not a registry; write HOST or HOST:PORT, with no scheme")
	}
	if host = strings.ToLower(host); host == "index.docker.io" || host == "registry-1.docker.io" {
		return "docker.io"
	}
	return host
}

func (l *loader) imagePolicy(key keyPath, p *Policy) {
	for i, pattern := range p.Images {
		if err := guard.CheckImagePattern(pattern); err != nil {
			l.fail(key.child("images").item(i), "%w", err)
		}
	}
	if p.WritableRoot && l.Worker.MaxProtocol < wire.Protocol9 {
		l.fail(key.child("writable_root"), "needs protocol %d, and worker.max_protocol is %d", wire.Protocol9, l.Worker.MaxProtocol)
	}
}
