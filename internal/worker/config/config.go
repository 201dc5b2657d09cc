// Package config reads and checks a worker's configuration, which
// docs/configuration.md describes.
//
// go-yaml parses, decodes and prints. Each value is checked before it is decoded, so that
// no spelling widens a policy unnoticed and every error names the file, the line and the key.
package config

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/goccy/go-yaml/ast"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxFileBytes bounds a file, and also what its aliases expand to.
const maxFileBytes = 1 << 20

// A Config is a checked configuration, with its defaults filled in and its
// paths made absolute.
type Config struct {
	// Path is that of the file, or empty for the built-in configuration.
	Path           string              `yaml:"-"`
	DefaultProfile string              `yaml:"default_profile"`
	Worker         Worker              `yaml:"worker"`
	Extensions     Extensions          `yaml:"extensions"`
	Audit          Audit               `yaml:"audit"`
	Results        Results             `yaml:"results,omitzero"`
	Egress         Egress              `yaml:"egress,omitzero"`
	Images         Images              `yaml:"images,omitzero"`
	Snapshots      Snapshots           `yaml:"snapshots,omitzero"`
	Profiles       map[string]*Profile `yaml:"-"`

	root ast.Node // the file as written, for the lines of its keys
}

// Worker holds the settings of the worker process.
type Worker struct {
	MaxProtocol int `yaml:"max_protocol"`
	// TimeoutCeiling bounds every profile's effective timeouts.
	TimeoutCeiling time.Duration `yaml:"timeout_ceiling"`
	Concurrency    int           `yaml:"concurrency"`   // jobs running at once
	MaxSandboxes   int           `yaml:"max_sandboxes"` // awake at once
	// MemoryMB is the budget of the host's awake sandboxes. Zero means 80% of its memory, or of the container's limit.
	MemoryMB int64 `yaml:"memory_mb,omitzero"`
	// Credentials is the path of the worker's credentials file, if one is named.
	Credentials string `yaml:"credentials,omitzero"`
	// Listen is the address of its metrics and probes, if it has any.
	Listen string `yaml:"listen,omitzero"`
}

// Results says how long they are kept, at least. A worker never shortens what the fleet has.
type Results struct {
	Retention time.Duration `yaml:"retention,omitzero"`
}

// Extensions says whether code built in a sandbox may be promoted.
type Extensions struct {
	Enabled     bool          `yaml:"enabled"`
	MaxModuleMB int64         `yaml:"max_module_mb"`
	MemoryMB    int64         `yaml:"memory_mb"`
	Timeout     time.Duration `yaml:"timeout"`
	// Secrets are what secret:NAME grants.
	Secrets map[string]*egress.Credential `yaml:"secrets,omitzero"`
}

// Audit says what the audit log keeps. A zero Retention leaves the fleet's as it is.
type Audit struct {
	Record    string        `yaml:"record"` // digest or command
	Retention time.Duration `yaml:"retention,omitzero"`
}

// Egress says how the worker reaches the outside for its sandboxes.
type Egress struct {
	CAFile        string `yaml:"ca_file,omitzero"`
	UpstreamProxy string `yaml:"upstream_proxy,omitzero"`
}

// Images says how the worker gets images, and how many it keeps.
type Images struct {
	AuthFile string            `yaml:"auth_file,omitzero"`
	Mirrors  map[string]string `yaml:"mirrors,omitzero"`
	CacheMB  int64             `yaml:"cache_mb,omitzero"` // zero means defaultCacheMB
}

// Snapshots says where their layers are kept.
type Snapshots struct {
	// Store is s3://BUCKET/PREFIX, or empty for JetStream.
	Store string `yaml:"store,omitzero"`
}

// Load reads the file at path. An empty path gives the built-in configuration.
func Load(path string) (*Config, error) {
	if path == "" {
		return Parse("", nil)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	return Parse(path, data)
}

// Parse reads data as the content of the file with this name. Relative paths
// start at that file's folder.
func Parse(name string, data []byte) (*Config, error) {
	c := &Config{
		Path:       name,
		Worker:     Worker{MaxProtocol: wire.NewestProtocol, TimeoutCeiling: time.Hour, Concurrency: 32, MaxSandboxes: 256},
		Extensions: Extensions{MaxModuleMB: 10, MemoryMB: 256, Timeout: 30 * time.Second},
		Audit:      Audit{Record: "digest"},
		Profiles:   map[string]*Profile{},
	}
	if len(data) > maxFileBytes {
		return nil, wire.Errorf(wire.CodeTooLarge, "%s is larger than the limit of %d bytes (1 MiB)", c.name(), maxFileBytes)
	}
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, fmt.Errorf("find the configuration's folder: %w", err)
	}
	if c.root, err = c.parse(data); err != nil {
		return nil, err
	}
	l := loader{Config: c, dir: dir}
	l.load()
	if l.err != nil {
		return nil, l.err
	}
	return c, nil
}

// Blank reports whether there is a file and it sets nothing, as a failed copy would leave it.
func (c *Config) Blank() bool { return c.Path != "" && c.root == nil }

// at returns what the file has under a key, or nil.
func (c *Config) at(key keyPath) ast.Node {
	n, _ := lookup(c.root, key...)
	return n
}
