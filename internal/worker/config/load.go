package config

import (
	"maps"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/common/duration"
	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// shortestResultAge exceeds the life of the request log.
const shortestResultAge = 25 * time.Hour

// A loader fills a Config from its file. It keeps the first error, so that its
// checks read as a list.
type loader struct {
	*Config
	dir string // where relative paths start
	err error
}

func (l *loader) load() {
	l.decode(nil, l.Config, "profiles")
	if l.Worker.MaxProtocol > wire.NewestProtocol {
		l.fail(keyPath{"worker", "max_protocol"}, "is %d, but this build serves protocols %d to %d", l.Worker.MaxProtocol, wire.Protocol1, wire.NewestProtocol)
	}
	l.optionalPath(keyPath{"worker", "credentials"}, &l.Worker.Credentials)
	l.optionalPath(keyPath{"egress", "ca_file"}, &l.Egress.CAFile)
	oneOf(l, keyPath{"audit", "record"}, &l.Audit.Record, "digest", "command")
	l.age(keyPath{"audit", "retention"})
	l.age(keyPath{"results", "retention"})
	if keep := l.Results.Retention; keep != 0 && keep < shortestResultAge {
		l.fail(keyPath{"results", "retention"}, "is below %s; a result must outlast its request, or that could run again", duration.Format(shortestResultAge))
	}
	if keep := l.Audit.Retention; keep != 0 && keep < time.Second {
		l.fail(keyPath{"audit", "retention"}, "is below 1s")
	}
	if _, _, err := net.SplitHostPort(l.Worker.Listen); err != nil && l.Worker.Listen != "" {
		l.fail(keyPath{"worker", "listen"}, "is not HOST:PORT, such as 127.0.0.1:9464")
	}
	if proxy := l.Egress.UpstreamProxy; proxy != "" {
		if u, err := url.Parse(proxy); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			l.fail(keyPath{"egress", "upstream_proxy"}, "is not an http or https URL")
		}
	}
	l.extensions(keyPath{"extensions"}, &l.Extensions)
	l.images(keyPath{"images"}, &l.Images)
	l.snapshots(keyPath{"snapshots"}, &l.Snapshots)
	l.profiles()
	l.chooseDefault()
}

var bucketLocation = regexp.MustCompile(`^s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[\w=-][\w.=-]*)*/?$`)

func (l *loader) snapshots(key keyPath, s *Snapshots) {
	if s.Store == "jetstream" {
		s.Store = ""
	}
	if s.Store != "" && (len(s.Store) > 512 || !bucketLocation.MatchString(s.Store)) {
		l.fail(key.child("store"), "is not jetstream, s3://BUCKET or s3://BUCKET/PREFIX, in at most 512 letters, digits and the marks - _ . = /")
	}
	s.Store = strings.TrimSuffix(s.Store, "/")
}

func (l *loader) extensions(key keyPath, e *Extensions) {
	const mostModuleMB, mostMemoryMB = 256, 4096
	switch {
	case e.Enabled && l.Worker.MaxProtocol < wire.Protocol4:
		l.fail(key.child("enabled"), "needs protocol %d, and worker.max_protocol is %d", wire.Protocol4, l.Worker.MaxProtocol)
	case e.MaxModuleMB > mostModuleMB:
		l.fail(key.child("max_module_mb"), "is above %d", mostModuleMB)
	case e.MemoryMB > mostMemoryMB:
		l.fail(key.child("memory_mb"), "is above %d, which is all that WebAssembly can address", mostMemoryMB)
	}
	for _, name := range slices.Sorted(maps.Keys(e.Secrets)) {
		if err := wire.ValidateExtensionName(name); err != nil {
			l.fail(key.child("secrets", name), "%s", wire.AsError(err, "").Message)
		}
		if e.Secrets[name] != nil && e.Secrets[name].From != "" {
			l.fail(key.child("secrets", name, "from"), "an extension's secret cannot come from a session; write value_file or value_env")
		}
		if e.Secrets[name] != nil {
			l.credential(key.child("secrets", name), e.Secrets[name])
		}
	}
}

func (l *loader) profiles() {
	n := l.at(keyPath{"profiles"})
	if n == nil {
		l.profile("default")
	} else if kindOf(n) == kindMapping {
		for name := range entries(n) {
			l.profile(textOf(name))
		}
	}
	if len(l.Profiles) == 0 {
		l.fail(keyPath{"profiles"}, `must map at least one name to a profile, as in "default: {}"`)
	}
}

func (l *loader) chooseDefault() {
	key, names := keyPath{"default_profile"}, slices.Sorted(maps.Keys(l.Profiles))
	switch {
	case l.Profiles[l.DefaultProfile] != nil:
	case l.DefaultProfile != "":
		l.fail(key, "there is no profile %.40q; the profiles are %s", l.DefaultProfile, strings.Join(names, ", "))
	case len(names) == 1:
		l.DefaultProfile = names[0]
	case l.Profiles["default"] != nil:
		l.DefaultProfile = "default"
	default:
		l.fail(keyPath{"profiles"}, "there are several, so default_profile must name one of %s", strings.Join(names, ", "))
	}
}

func (l *loader) fail(key keyPath, format string, args ...any) {
	if l.err == nil {
		l.err = l.Errorf(key, format, args...)
	}
}

func (l *loader) decode(key keyPath, into any, others ...string) {
	if l.err == nil {
		l.err = decoder{config: l.Config, positive: true}.decode(key, into, others...)
	}
}

// age checks the spelling of a key that deletes data, if the file has it.
func (l *loader) age(key keyPath) {
	n := l.at(key)
	if n == nil {
		return
	}
	if _, err := duration.ParseAge(textOf(n)); err != nil {
		l.fail(key, "%w", err)
	}
}

// oneOf puts *value in lower case, and checks that it is among the choices.
func oneOf[T ~string](l *loader, key keyPath, value *T, choices ...T) {
	if *value = T(strings.ToLower(string(*value))); !slices.Contains(choices, *value) {
		l.fail(key, "is %.40q; write one of %v", *value, choices)
	}
}

// name returns that of a language or an ecosystem in lower case.
func (l *loader) name(key keyPath, name string) string {
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == ',' }) {
		l.fail(key, "%.40q is not one name", name)
	}
	return strings.ToLower(name)
}

func (l *loader) ecosystem(key keyPath, name string) string {
	if name = l.name(key, name); !slices.Contains(guard.Ecosystems(), name) {
		l.fail(key, "the ecosystem %.40q has no rule for its package specs; write one of %v", name, guard.Ecosystems())
	}
	return name
}

// path returns p absolute and clean.
func (l *loader) path(key keyPath, p string) string {
	switch {
	case p == "":
		l.fail(key, "the path is empty")
	case p[0] == '~', p[0] == '$':
		l.fail(key, "%c is not expanded; write the path in full", p[0])
	case filepath.IsAbs(p):
		return filepath.Clean(p)
	}
	return filepath.Join(l.dir, p)
}

func (l *loader) optionalPath(key keyPath, p *string) {
	if *p != "" {
		*p = l.path(key, *p)
	}
}

// each replaces the entries of a list with what check makes of them.
func each(key keyPath, list []string, check func(keyPath, string) string) {
	for i := range list {
		list[i] = check(key.item(i), list[i])
	}
}
