package local

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// systemDirs hold the host's programs. Most hosts have all but /usr as symlinks.
var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}

// etcPatterns match what ordinary programs need from /etc. None of it is secret.
var etcPatterns = []string{
	"alternatives", "ld.so.cache", "ld-musl-*", "localtime", "os-release", "debian_version", "protocols", "services", "mime.types",
	"ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem",
	"crypto-policies", "fonts", "terminfo", "python3*", "java*", "matplotlibrc", "R",
}

var ownFiles = map[string]string{
	"/etc/passwd": fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n", confine.User, confine.UID, confine.Home),
	"/etc/group":  fmt.Sprintf("%s:x:%d:\nnogroup:x:65534:\n", confine.User, confine.UID),
	"/etc/hosts":  "127.0.0.1 localhost " + confine.Hostname + "\n::1 localhost\n",
	// With no DNS, looking up any other name fails at once.
	"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}

// reserved are the sandbox's own, so no host path can be shown at, in or above one.
var reserved = []string{wire.Workspace, confine.Home, "/proc", filepath.Dir(confine.GuestPath)}

// A view is what a profile's sandboxes see of the host.
type view struct {
	system   []confine.Mount
	shares   []confine.Mount // parents first
	symlinks map[string]string
	masks    []string
}

func newView(settings providers.Settings) (*view, error) {
	v := &view{symlinks: map[string]string{
		"/node_modules": filepath.Join(confine.Home, program.NodeModules),
		"/var/tmp":      "/tmp",
	}}
	v.addSystem()
	for _, path := range settings.Limits.ReadPaths {
		if err := v.share(path, false); err != nil {
			return nil, fmt.Errorf("fs_allow_read: %w", err)
		}
	}
	for _, path := range settings.Limits.WritePaths {
		if err := v.share(path, true); err != nil {
			return nil, fmt.Errorf("fs_allow_write: %w", err)
		}
	}
	slices.SortStableFunc(v.shares, func(a, b confine.Mount) int { return cmp.Compare(a.Target, b.Target) })
	if err := v.checkNesting(); err != nil {
		return nil, err
	}
	for _, path := range append([]string{settings.StateDir}, settings.Hidden...) {
		if err := v.hide(path); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (v *view) addSystem() {
	add := func(path string) {
		if source, err := host.RealPath(path); err == nil {
			v.system = append(v.system, confine.Mount{Source: source, Target: path, Optional: true})
		}
	}
	for _, dir := range systemDirs {
		if target, err := os.Readlink(dir); err == nil && dir != "/usr" {
			v.symlinks[dir] = target
		} else {
			add(dir)
		}
	}
	for _, pattern := range etcPatterns {
		paths, _ := filepath.Glob("/etc/" + pattern)
		for _, path := range paths {
			add(path)
		}
	}
}

func (v *view) share(path string, writable bool) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf("%s is not an absolute path", path)
	}
	path = filepath.Clean(path)
	if path == "/dev" || isReserved(path) || slices.ContainsFunc(reserved, func(own string) bool { return contains(path, own) }) {
		return fmt.Errorf("%s would collide with the sandbox's own /dev, %s", path, strings.Join(reserved, ", "))
	}
	source, err := host.RealPath(path)
	if err != nil {
		return err
	}
	v.shares = append(v.shares, confine.Mount{Source: source, Target: path, Writable: writable})
	return nil
}

// checkNesting refuses a share that a job could redirect, for the next start,
// by swapping a part of its path for a symlink. Only a mount point is safe from that.
func (v *view) checkNesting() error {
	for _, outer := range v.shares {
		for _, inner := range v.shares {
			nested := outer.Writable && inner.Target != outer.Target && (contains(outer.Target, inner.Target) || contains(outer.Source, inner.Source))
			pinned := filepath.Dir(inner.Target) == outer.Target && inner.Source == filepath.Join(outer.Source, filepath.Base(inner.Target))
			if nested && !pinned && inner.Source != outer.Source {
				return fmt.Errorf("%s lies in the writable %s, so it must be directly inside it, and not a symlink", inner.Target, outer.Target)
			}
		}
	}
	return nil
}

// hide masks a host path wherever a mount would show it.
func (v *view) hide(path string) error {
	hidden := realPrefix(path)
	for _, m := range v.shares {
		if contains(hidden, m.Source) {
			return fmt.Errorf("%s cannot be shared with sandboxes: %s holds the worker's own state or credentials", m.Target, path)
		}
	}
	for _, m := range slices.Concat(v.system, v.shares) {
		if below, err := filepath.Rel(m.Source, hidden); err == nil && filepath.IsLocal(below) {
			v.masks = append(v.masks, filepath.Join(m.Target, below))
		}
	}
	return nil
}

// realPrefix resolves as much of a path as exists.
func realPrefix(path string) string {
	if resolved, err := host.RealPath(path); err == nil || path == filepath.Dir(path) {
		return resolved
	}
	return filepath.Join(realPrefix(filepath.Dir(path)), filepath.Base(path))
}

// shows reports whether a host path, and what it finally links to, can be seen inside.
func (v *view) shows(path string) bool {
	resolved, err := host.RealPath(path)
	return err == nil && v.covers(path) && v.covers(resolved)
}

func (v *view) covers(path string) bool {
	under := func(dir string) bool { return contains(dir, path) }
	shared := slices.ContainsFunc(v.shares, func(m confine.Mount) bool { return under(m.Target) || under(m.Source) })
	return (shared || slices.ContainsFunc(systemDirs, under)) && !slices.ContainsFunc(v.masks, under)
}

// plan leaves the shares out, since they may have to be opened for the guest.
func (v *view) plan() *confine.Plan {
	return &confine.Plan{Mounts: slices.Clone(v.system), Masks: v.masks, Symlinks: v.symlinks, Files: ownFiles}
}

func isReserved(path string) bool {
	return slices.ContainsFunc(reserved, func(own string) bool { return contains(own, path) })
}

// contains reports whether path is dir, or lies below it.
func contains(dir, path string) bool {
	below, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(below)
}
