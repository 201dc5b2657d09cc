package config

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

var profileKeys = append(keysOf(reflect.TypeFor[Profile]()), "policy")

func (l *loader) profile(name string) {
	key, p := keyPath{"profiles", name}, defaultProfile(l.Config, name)
	l.Profiles[name] = p
	if name == "" {
		l.fail(key, "a profile needs a name")
	}
	// The type comes first, since it names one more key.
	l.decode(key.child("type"), &p.Type)
	if p.Type == "" || slices.Contains(profileKeys, p.Type) {
		l.fail(key.child("type"), "%q cannot be the name of a provider", p.Type)
	}
	l.refuseOtherBlocks(key, p.Type)
	l.decode(key, p, "policy", p.Type)

	l.age(key.child("destroy_after"))
	l.tenants(key.child("tenants"), p.Tenants)
	oneOf(l, key.child("scope"), &p.Scope, wire.PerCall, wire.PerSession, wire.PerRuntime)
	oneOf(l, key.child("environment"), &p.Environment, EnvironmentManaged, EnvironmentAttached)
	oneOf(l, key.child("identity", "mode"), &p.Identity.Mode, IdentityAgent, IdentityUser)
	for _, variable := range slices.Sorted(maps.Keys(p.Env)) {
		if variable == "" || strings.Contains(variable, "=") {
			l.fail(key.child("env", variable), "is not a variable's name; write NAME: value")
		}
	}
	each(key.child("path"), p.Path, func(key keyPath, folder string) string {
		if folder = l.path(key, folder); strings.Contains(folder, ":") {
			l.fail(key, "a folder on PATH cannot hold ':'; give each its own entry")
		}
		return folder
	})
	l.policy(key.child("policy"), &p.Policy)
	l.checkAttachment(key, p)
	l.checkSessionCredentials(key, p)
	l.backend(key.child(p.Type), &p.Backend)
}

var tenantName = regexp.MustCompile(`^[A-Za-z0-9][\w-]*$`)

func (l *loader) tenants(key keyPath, tenants []string) {
	if tenants != nil && len(tenants) == 0 {
		l.fail(key, `is empty; list some, write ["*"] for all, or remove the key for its default`)
	}
	for i, name := range tenants {
		if name != AllTenants && !tenantName.MatchString(name) {
			l.fail(key.item(i), `%.40q is not a tenant's name; give each its own entry, or write "*" for all`, name)
		}
	}
}

// refuseOtherBlocks explains an unknown key that looks like the block of another type.
func (l *loader) refuseOtherBlocks(key keyPath, providerType string) {
	n, known := l.at(key), append(slices.Clone(profileKeys), providerType)
	for k, value := range entries(n) {
		if name := textOf(k); kindOf(n) == kindMapping && kindOf(value) == kindMapping && !slices.Contains(known, name) {
			l.fail(key.child(name), "unknown key; the nearest known key is %q. If it is a provider's block, set \"type: %s\": the type is now %s",
				nearest(name, known), name, providerType)
		}
	}
}

func (l *loader) checkAttachment(key keyPath, p *Profile) {
	switch attached := p.Environment == EnvironmentAttached; {
	case attached && p.Policy.Permissions.PackageInstall != nil:
		l.fail(key.child("policy", "package_install"), "an attached environment is someone else's, and nothing may be installed in it")
	case attached && p.AttachTo == "":
		l.fail(key.child("environment"), "an attached environment needs attach_to")
	case p.WarmPool > 0 && (attached || p.Identity.Mode == IdentityUser):
		l.fail(key.child("warm_pool"), "needs sandboxes that the worker makes, and as itself")
	case p.WarmPool > l.Worker.MaxSandboxes:
		l.fail(key.child("warm_pool"), "is above worker.max_sandboxes")
	case !attached && p.AttachTo != "":
		l.fail(key.child("attach_to"), `needs "environment: attached"`)
	}
}

func (l *loader) backend(key keyPath, b *Backend) {
	var own []string // the provider reads these
	for name := range entries(l.at(key)) {
		if !slices.Contains(backendKeys, textOf(name)) {
			own = append(own, textOf(name))
		}
	}
	l.decode(key, b, own...)
	prefix := func(key keyPath, argv []string) {
		if len(argv) == 0 || strings.TrimSpace(argv[0]) == "" {
			l.fail(key, "names no program; write the start of an argv, as in [program, argument]")
		}
	}
	b.Runtimes = byName(l, key.child("language_runtimes"), b.Runtimes, l.name, prefix)
	b.Installers = byName(l, key.child("package_installers"), b.Installers, l.ecosystem, prefix)
	b.Rules = byName(l, key.child("package_rules"), b.Rules, l.ecosystem, func(keyPath, []string) {})
	b.Registries = byName(l, key.child("package_registries"), b.Registries, l.ecosystem, l.registries)
}

const maxRegistries = 16

func (l *loader) registries(key keyPath, urls URLs) {
	if len(urls) == 0 || len(urls) > maxRegistries {
		l.fail(key, "has %d URLs; write from 1 to %d", len(urls), maxRegistries)
	}
	for _, registry := range urls {
		if registry == "" || registry[0] == '-' {
			l.fail(key, "is not a URL")
		}
		if _, rest, _ := strings.Cut(registry, "://"); strings.Contains(strings.SplitN(rest, "/", 2)[0], "@") {
			l.fail(key, "holds a user or a password, which the sandbox would see; give them under policy.credentials")
		}
	}
}

// byName returns m under the keys that normalise gives, and checks its values.
func byName[V any](l *loader, key keyPath, m map[string]V, normalise func(keyPath, string) string, check func(keyPath, V)) map[string]V {
	if m == nil {
		return nil
	}
	named := make(map[string]V, len(m))
	for _, written := range slices.Sorted(maps.Keys(m)) {
		at := key.child(written)
		name := normalise(at, written)
		if _, twice := named[name]; twice {
			l.fail(at, "duplicate key, in another letter case; keep one of the two")
		}
		check(at, m[written])
		named[name] = m[written]
	}
	return named
}
