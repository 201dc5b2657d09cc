package config

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// policyKeys is a Policy in the shape that the file gives it.
type policyKeys struct {
	Timeout        time.Duration `yaml:"timeout"`
	Languages      *[]string     `yaml:"languages,omitzero"`
	PackageInstall *installKeys  `yaml:"package_install,omitzero"`
	Policy         `yaml:",inline"`
}

type installKeys struct {
	Ecosystems []string      `yaml:"ecosystems"`
	Timeout    time.Duration `yaml:"timeout,omitzero"`
	Allow      []string      `yaml:"allow,omitzero"`
	Deny       []string      `yaml:"deny,omitzero"`
	MinAge     time.Duration `yaml:"min_age,omitzero"`
}

// longestBackground and wire.MaxStartDeadline add up to the life of the request log.
const longestBackground = 12 * time.Hour

func policyKeysOf(p Policy) policyKeys {
	keys := policyKeys{Timeout: p.Permissions.Timeout.Duration(), Languages: p.Permissions.Languages, Policy: p}
	if install := p.Permissions.PackageInstall; install != nil {
		keys.PackageInstall = &installKeys{
			Ecosystems: append([]string{}, install.Ecosystems...), // none is not the default
			Timeout:    install.Timeout.Duration(), Allow: install.Allow, Deny: install.Deny, MinAge: p.MinAge,
		}
	}
	return keys
}

func (l *loader) policy(key keyPath, p *Policy) {
	keys := policyKeysOf(*p)
	l.decode(key, &keys, limitKeys()...)
	*p = keys.Policy
	p.Permissions = wire.Policy{Timeout: l.timeout(key.child("timeout"), keys.Timeout), Languages: keys.Languages}
	if p.BackgroundTimeout > longestBackground {
		l.fail(key.child("background_timeout"), "is above %s; a job must end while its request is still in the log", duration.Format(longestBackground))
	}
	if keys.Languages != nil {
		each(key.child("languages"), *keys.Languages, l.name)
	}
	if install := keys.PackageInstall; install != nil {
		p.Permissions.PackageInstall, p.MinAge = l.install(key.child("package_install"), install), install.MinAge
	}
	oneOf(l, key.child("network_egress"), &p.NetworkEgress, egress.Deny, egress.Allowlist, egress.AllowAny)
	each(key.child("network_allow"), p.NetworkAllow, l.host)
	for i, prefix := range p.NetworkAllowPrivate {
		if !prefix.IsValid() || prefix != prefix.Masked() {
			l.fail(key.child("network_allow_private").item(i), "is not a range; write its first address and its length, as in 10.0.0.0/8")
		}
	}
	for i := range p.Credentials {
		l.credential(key.child("credentials").item(i), &p.Credentials[i])
	}
	l.imagePolicy(key, p)
	l.limits(key, p)
	if l.at(key.child("network_egress")) != nil && p.NetworkEgress != egress.AllowAny {
		p.Set = append(p.Set, wire.LimitNetwork)
	}
}

// timeout holds one of a policy's effective timeouts to the worker's ceiling.
func (l *loader) timeout(key keyPath, d time.Duration) wire.Millis {
	m := wire.MillisOf(d)
	if ceiling := l.Worker.TimeoutCeiling; m > wire.MillisOf(ceiling) {
		l.fail(key, "%s is above worker.timeout_ceiling, %s; lower the one or raise the other", duration.Format(d), duration.Format(ceiling))
	}
	return wire.MillisOf(m.Duration())
}

func (l *loader) install(key keyPath, keys *installKeys) *wire.InstallPolicy {
	if keys.Ecosystems == nil {
		keys.Ecosystems = []string{wire.EcosystemPython}
	}
	each(key.child("ecosystems"), keys.Ecosystems, l.ecosystem)
	check := func(name string, list []string, valid func([]string, string) error) {
		each(key.child(name), list, func(key keyPath, entry string) string {
			if err := valid(keys.Ecosystems, entry); err != nil {
				l.fail(key, "%w", err)
			}
			return entry
		})
	}
	if l.err == nil {
		check("allow", keys.Allow, guard.CheckPattern)
		check("deny", keys.Deny, guard.CheckDenyEntry)
	}
	return &wire.InstallPolicy{Ecosystems: keys.Ecosystems, Timeout: l.timeout(key.child("timeout"), keys.Timeout), Allow: keys.Allow, Deny: keys.Deny}
}

var hostAndPort = regexp.MustCompile(`^(?:(?:\*\.)?[A-Za-z0-9_-]+(?:\.[A-Za-z0-9_-]+)*|\[[0-9A-Fa-f:.]+\])(?::([1-9]\d*))?$`)

// host returns host[:port] in lower case.
func (l *loader) host(key keyPath, host string) string {
	match := hostAndPort.FindStringSubmatch(host)
	if match == nil {
		l.fail(key, "%.80q is not a host; write a name or *.name, with no scheme or path, and :port unless it is 443", host)
	} else if _, err := strconv.ParseUint(match[1], 10, 16); match[1] != "" && err != nil {
		l.fail(key, "the port is above 65535")
	}
	return strings.ToLower(host)
}
