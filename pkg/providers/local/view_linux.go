package local

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/standin"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var ownFiles = map[string]string{
	"/etc/passwd":        fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n", confine.User, confine.UID, confine.Home),
	"/etc/group":         fmt.Sprintf("%s:x:%d:\nnogroup:x:65534:\n", confine.User, confine.UID),
	"/etc/hosts":         "127.0.0.1 localhost " + confine.Hostname + "\n::1 localhost\n",
	"/etc/resolv.conf":   standin.ResolvConf,
	"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",

	confine.GitConfigPath: confine.GitConfig,
}

// reserved are the sandbox's own, so no host path can be shown at, in or above one.
var reserved = []string{wire.Workspace, confine.Home, "/proc", filepath.Dir(confine.GuestPath)}

// A view is what a profile's sandboxes see of the host.
type view struct {
	system system
	shares []confine.Mount // parents first
	covers []cover
}

// A cover is a place inside a sandbox where a hidden path of the host's would show.
type cover struct {
	hidden, inside string
	// shared says that a share would show it, which it then would in an image too.
	shared bool
}

func newView(settings providers.Settings) (*view, error) {
	v := &view{system: surveySystem()}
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
	// All of /usr counts, since a running sandbox may show more of it than a new one would.
	for _, m := range slices.Concat(v.system.mounts, v.shares, []confine.Mount{{Source: realPrefix("/usr"), Target: "/usr"}}) {
		if below, err := filepath.Rel(m.Source, hidden); err == nil && filepath.IsLocal(below) {
			v.covers = append(v.covers, cover{hidden: hidden, inside: filepath.Join(m.Target, below), shared: slices.Contains(v.shares, m)})
		}
	}
	v.covers = slices.Compact(v.covers)
	v.system.leaveOut(hidden)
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
	return err == nil && v.includes(path) && v.includes(resolved)
}

func (v *view) includes(path string) bool {
	shared := slices.ContainsFunc(v.shares, func(m confine.Mount) bool { return contains(m.Target, path) || contains(m.Source, path) })
	covered := slices.ContainsFunc(v.covers, func(c cover) bool { return contains(c.inside, path) })
	return (shared || v.system.includes(path)) && !covered
}

// plan leaves the shares out, since they may have to be opened for the guest.
func (v *view) plan() *confine.Plan {
	plan := &confine.Plan{Mounts: slices.Clone(v.system.mounts), Symlinks: maps.Clone(v.system.symlinks), Files: maps.Clone(ownFiles)}
	plan.Symlinks["/node_modules"] = filepath.Join(confine.Home, program.NodeModules)
	plan.Symlinks[varTemp], plan.Symlinks["/var/run"] = confine.Temp, "/run"
	for _, c := range v.covers {
		plan.Masks = append(plan.Masks, c.inside)
	}
	return plan
}

func isReserved(path string) bool {
	return slices.ContainsFunc(reserved, func(own string) bool { return contains(own, path) })
}

// contains reports whether path is dir, or lies below it.
func contains(dir, path string) bool {
	below, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(below)
}
