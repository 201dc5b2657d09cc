package config

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"reflect"
	"runtime"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Profile describes one kind of sandbox.
type Profile struct {
	Name string `yaml:"-"`
	// Type names a provider. Whether there is one of that name, the worker decides.
	Type         string            `yaml:"type"`
	Tenants      []string          `yaml:"tenants,omitzero"` // nil leaves it to the worker
	Scope        wire.ScopeMode    `yaml:"scope"`
	IdleTimeout  time.Duration     `yaml:"idle_timeout"`
	DestroyAfter time.Duration     `yaml:"destroy_after,omitzero"` // zero means never
	WarmPool     int               `yaml:"warm_pool,omitzero"`     // on each worker
	Env          map[string]string `yaml:"env,omitzero"`
	Path         []string          `yaml:"path,omitzero"`
	Environment  Environment       `yaml:"environment"`
	AttachTo     string            `yaml:"attach_to,omitzero"`
	Identity     Identity          `yaml:"identity"`
	Policy       Policy            `yaml:"-"`
	Backend      Backend           `yaml:"-"`

	config *Config
}

// AllTenants stands for every tenant in Profile.Tenants.
const AllTenants = "*"

// An Environment says whose a sandbox's compute is.
type Environment string

// The environments.
const (
	EnvironmentManaged  Environment = "managed"  // the worker makes and removes it
	EnvironmentAttached Environment = "attached" // someone else's, named by AttachTo
)

// Identity says as whom the back end itself acts.
type Identity struct {
	Mode IdentityMode `yaml:"mode"`
}

// An IdentityMode is a value of identity.mode.
type IdentityMode string

// The identity modes.
const (
	IdentityAgent IdentityMode = "agent" // with the worker's own rights
	IdentityUser  IdentityMode = "user"  // as the request's user
)

// Impersonates reports whether the back end itself must act as each request's user.
func (p *Profile) Impersonates() bool { return p.Identity.Mode != IdentityAgent }

// A Policy holds a profile's permissions and limits.
type Policy struct {
	// Permissions always has a Timeout.
	Permissions       wire.Policy   `yaml:"-"`
	BackgroundTimeout time.Duration `yaml:"background_timeout"`
	MinAge            time.Duration `yaml:"-"`

	// Images holds the patterns of those that a request may name.
	Images       []string `yaml:"images,omitzero"`
	WritableRoot bool     `yaml:"writable_root,omitzero"`

	NetworkEgress       egress.Mode         `yaml:"network_egress"`
	NetworkAllow        []string            `yaml:"network_allow,omitzero"`
	NetworkAllowPrivate []netip.Prefix      `yaml:"network_allow_private,omitzero"`
	Credentials         []egress.Credential `yaml:"credentials,omitzero"`
	// Limits are read and printed by the table in limits.go.
	providers.Limits `yaml:"-"`

	// Strict refuses a limit that the provider cannot enforce.
	Strict bool `yaml:"strict"`
	// Set lists the limits that the file itself sets. The others hold defaults,
	// which ask nothing of a provider that isolates nothing. An empty list of paths
	// and an egress of allow ask nothing of a provider, and are not listed.
	Set []wire.Limit `yaml:"-"`
}

// HasPackageRules reports whether the policy restricts which packages may be installed.
func (p *Policy) HasPackageRules() bool {
	install := p.Permissions.PackageInstall
	return install != nil && (len(install.Allow) > 0 || len(install.Deny) > 0 || p.MinAge > 0)
}

// A Backend holds the keys that the block of any provider type takes. A map is
// nil if its key is absent.
type Backend struct {
	Runtimes   map[string][]string `yaml:"language_runtimes,omitzero"`
	Installers map[string][]string `yaml:"package_installers,omitzero"`
	Registries map[string]URLs     `yaml:"package_registries,omitzero"`
	Rules      map[string][]string `yaml:"package_rules,omitzero"`
}

// URLs is a list that may also be written as its one value.
type URLs []string

// MarshalYAML writes one URL without a list, so that both spellings have one digest.
func (u URLs) MarshalYAML() (any, error) {
	if len(u) == 1 {
		return u[0], nil
	}
	return []string(u), nil
}

var backendKeys = keysOf(reflect.TypeFor[Backend]())

// DecodeBackend reads the keys of the provider's block that Backend does not
// hold into the struct that into points to, by its yaml tags. Fields whose keys
// are absent keep their values, and a key with no field is an error.
func (p *Profile) DecodeBackend(into any) error {
	v := reflect.ValueOf(into)
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return fmt.Errorf("decode the %s block: %T is not a pointer to a struct", p.Type, into)
	}
	return decoder{config: p.config}.decode(p.key(p.Type), into, backendKeys...)
}

// APIKeyFile returns the path that the provider's block gives under api_key_file, if any.
func (p *Profile) APIKeyFile() string {
	n := p.config.at(p.key(p.Type, "api_key_file"))
	if kindOf(n) != kindScalar {
		return ""
	}
	file := textOf(n)
	if file == "" || filepath.IsAbs(file) {
		return file
	}
	path, _ := filepath.Abs(filepath.Join(filepath.Dir(p.config.Path), file)) // loading has needed the same
	return path
}

// key returns the path of one of the profile's keys from the top of the file.
func (p *Profile) key(names ...string) keyPath { return keyPath{"profiles", p.Name}.child(names...) }

func defaultProfile(c *Config, name string) *Profile {
	p := &Profile{
		Name: name, Type: "local", Scope: wire.PerSession, IdleTimeout: 15 * time.Minute,
		Environment: EnvironmentManaged, Identity: Identity{Mode: IdentityAgent},
		Policy: Policy{
			Permissions:       wire.Policy{Timeout: wire.MillisOf(2 * time.Minute)},
			BackgroundTimeout: 8 * time.Hour, NetworkEgress: egress.Deny, Strict: true,
		},
		config: c,
	}
	if runtime.GOOS == "darwin" {
		p.Type = "docker"
	}
	return p
}
