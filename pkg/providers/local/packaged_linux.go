package local

import (
	"bytes"
	"crypto/md5" //nolint:gosec // dpkg's own checksum, which tells an edited file and guards against no one
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// packagedFolder is where a sandbox has the copy of the packages' settings, which its /etc links to.
const packagedFolder = "/.sandyard/etc"

// machineSettings match the names in /etc that are about logging in or running the machine, and not about a program that a job may run.
var machineSettings = []string{
	"profile*", "bash*", "zsh", "skel", "environment*", "login.defs", "pam.*", "security", "selinux", "sudo*", "ssh", "*user.conf", "issue*", "*motd*",
	"init*", "cron*", "log*", "sys*", "udev", "dbus-1", "apparmor*", "default", "kernel", "mod*", "grub*", "network*", "dhcp", "host.conf", "ld.so.*",
	"apt", "dpkg", "debconf.conf", "ucf.conf", "PackageKit", "e2scrub.conf", "mke2fs.conf", "sensors*", "debuginfod",
}

// distributionMaintainer matches the line of a package that Debian or Ubuntu publishes. A site's own package may ship a secret.
var distributionMaintainer = regexp.MustCompile(`[@.](debian\.org|debian\.net|ubuntu\.com)>\s*$`)

// A packagedConfig is the copy of the packages' settings.
type packagedConfig struct {
	mounter mounter
	dir     string
	// names are those at its top.
	names []string
}

// copyPackagedConfig copies to dir the files in /etc that are as the distribution's packages shipped them, and so hold no secret.
// Unlike a mount, the copy shows no later edit. It returns the names at the top.
func copyPackagedConfig(root, dir string) ([]string, error) {
	status, err := os.ReadFile(filepath.Join(root, "var/lib/dpkg/status"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	names, public := map[string]bool{}, false
	for line := range bytes.Lines(status) {
		if bytes.HasPrefix(line, []byte("Package:")) || bytes.HasPrefix(line, []byte("Maintainer:")) {
			public = distributionMaintainer.Match(line)
		}
		listed, ok := bytes.CutPrefix(line, []byte(" /etc/"))
		if !ok || !public {
			continue
		}
		path, sum, _ := strings.Cut(strings.TrimSpace(string(listed)), " ")
		name, _, _ := strings.Cut(path, "/")
		if !filepath.IsLocal(path) || matchesAny(machineSettings, name) || slices.ContainsFunc(etcPatterns, func(p string) bool { return overlaps(p, name) }) {
			continue
		}
		if content, ok := readShipped(filepath.Join(root, "etc"), path, sum); ok {
			if err := publish(dir, path, content); err != nil {
				return nil, err
			}
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
}

// overlaps reports whether a pattern can match something at or below a name.
func overlaps(pattern, name string) bool {
	top, _, _ := strings.Cut(pattern, "/")
	return matchesAny([]string{top}, name)
}

// readShipped returns a file that has this checksum, if every user can read it.
func readShipped(etc, name, sum string) (content []byte, ok bool) {
	for folder := filepath.Dir(name); folder != "."; folder = filepath.Dir(folder) {
		if info, err := os.Stat(filepath.Join(etc, folder)); err != nil || info.Mode()&0o001 == 0 {
			return nil, false
		}
	}
	path := filepath.Join(etc, name)
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0 || info.Size() > 1<<20 {
		return nil, false
	}
	content, err = os.ReadFile(path)
	return content, err == nil && fmt.Sprintf("%x", md5.Sum(content)) == sum //nolint:gosec // as above
}

// publish writes a file that everyone can read, whatever the umask, and whole, since sandboxes may be using it.
func publish(dir, name string, content []byte) error {
	path := filepath.Join(dir, name)
	if present, err := os.ReadFile(path); err == nil && bytes.Equal(present, content) {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	for folder := filepath.Dir(path); err == nil && contains(dir, folder); folder = filepath.Dir(folder) {
		err = os.Chmod(folder, 0o755)
	}
	draft := filepath.Join(dir, "."+rand.Text())
	if err = errors.Join(err, os.WriteFile(draft, content, 0o644), os.Chmod(draft, 0o644)); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return os.Rename(draft, path)
}

// plan links each name that neither the sandbox's own files nor a share needs.
func (c packagedConfig) plan(launch *host.Launch, plan *confine.Plan, view *view) error {
	if _, err := os.Stat(c.dir); err != nil {
		return nil //nolint:nilerr // the host has no such packages
	}
	m, err := c.mounter.openMount(launch, confine.Mount{Source: c.dir, Target: packagedFolder})
	if err != nil {
		return err
	}
	plan.Mounts = append(plan.Mounts, m)
	for _, name := range c.names {
		c.link(plan, view, name)
	}
	return nil
}

// link links a folder's entries one by one if a share lies in it.
func (c packagedConfig) link(plan *confine.Plan, view *view, name string) {
	path := "/etc/" + name
	if _, taken := plan.Files[path]; taken || slices.ContainsFunc(view.shares, func(share confine.Mount) bool { return share.Target == path }) {
		return
	}
	if !slices.ContainsFunc(view.shares, func(share confine.Mount) bool { return contains(path, share.Target) }) {
		plan.Symlinks[path] = filepath.Join(packagedFolder, name)
		return
	}
	entries, _ := os.ReadDir(filepath.Join(c.dir, name)) // a file has none
	for _, entry := range entries {
		c.link(plan, view, filepath.Join(name, entry.Name()))
	}
}
