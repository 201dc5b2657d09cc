package local

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// systemDirs hold the host's programs, beside /usr. Most hosts have them as symlinks into it.
var systemDirs = []string{"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}

// systemPrefixes are shown entry by entry, so that a folder which appears there later stays out of a running sandbox.
var systemPrefixes = []string{"/usr", "/usr/local"}

// etcPatterns match what ordinary programs need from /etc, or from a prefix's etc. None of it is secret.
var etcPatterns = []string{
	"alternatives", "ld.so.cache", "ld-musl-*", "localtime", "os-release", "debian_version", "protocols", "services", "mime.types",
	"ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem",
	"pki/java", "crypto-policies", "fonts", "terminfo", "python3*", "java*", "matplotlibrc", "R",
	"ca-certificates/cert.pem", "openssl*/cert.pem", "openssl*/openssl.cnf", "profile.d/conda.*", "conda/activate.d", "conda/deactivate.d",
}

// The names in a prefix: a folder such as /usr, /usr/local or /usr/local/pgsql that software is installed under.
var (
	// programNames hold programs and what they are made of, and are shown whole.
	programNames = []string{"bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share", "games", "man"}
	// privateNames hold configuration, keys and state.
	privateNames = []string{
		"etc", "var", "run", "tmp", "home", "srv", "log", "logs", "private", "secrets", "backup", "backups",
		".env", ".env.*", ".npmrc", ".netrc", ".pypirc", ".git-credentials", ".ssh", "credentials", "credentials.*",
	}
	// databaseFiles mark a folder as a database's, whatever its name.
	databaseFiles = []string{"PG_VERSION", "ibdata1", "WiredTiger"}
)

// maxPrefixDepth is how far below a system prefix others are looked for, as in /usr/local/openresty/nginx.
const maxPrefixDepth = 2

// A system is what sandboxes see of the host's own files: its programs, without its configuration, sources and state.
type system struct {
	mounts   []confine.Mount
	symlinks map[string]string
}

func surveySystem() system {
	s := system{symlinks: map[string]string{}}
	for _, dir := range systemDirs {
		s.show(dir)
	}
	s.showEtc("/etc")
	s.showPrefix("/usr", 0)
	s.showLinkedPrograms()
	return s
}

// show keeps a symlink as one, so that it leads to nothing that is hidden.
func (s *system) show(path string) {
	if target, err := os.Readlink(path); err == nil {
		s.symlinks[path] = target
	} else {
		s.mount(path)
	}
}

func (s *system) mount(path string) {
	if source, err := host.RealPath(path); err == nil {
		s.mounts = append(s.mounts, confine.Mount{Source: source, Target: path, Optional: true})
	}
}

func (s *system) showEtc(etc string) {
	for _, pattern := range etcPatterns {
		names, _ := fs.Glob(os.DirFS(etc), pattern)
		for _, name := range names {
			s.mount(filepath.Join(etc, name))
		}
	}
}

// showPrefix shows a folder without its private parts. depth counts from the nearest of systemPrefixes.
func (s *system) showPrefix(dir string, depth int) {
	entries, _ := os.ReadDir(dir) // what the worker cannot list, no job needs
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case slices.Contains(systemPrefixes, path):
			s.showPrefix(path, 0)
		case entry.Name() == "etc":
			s.showEtc(path)
		case isPrivate(dir, entry):
		case mayBePrefix(dir, entry, depth) && hasPrivateParts(path, depth+1):
			s.showPrefix(path, depth+1)
		default:
			s.show(path)
		}
	}
}

func hasPrivateParts(dir string, depth int) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return isPrivate(dir, entry) || mayBePrefix(dir, entry, depth) && hasPrivateParts(filepath.Join(dir, entry.Name()), depth+1)
	})
}

func mayBePrefix(dir string, entry fs.DirEntry, depth int) bool {
	if !entry.IsDir() || depth >= maxPrefixDepth || slices.Contains(programNames, entry.Name()) {
		return false
	}
	return depth == 0 || holdsAny(filepath.Join(dir, entry.Name()), "bin", "sbin")
}

func isPrivate(dir string, entry fs.DirEntry) bool {
	name, top := entry.Name(), slices.Contains(systemPrefixes, dir)
	info, err := entry.Info()
	switch {
	case slices.Contains(programNames, name):
		return false
	case err != nil, matchesAny(privateNames, name), info.Mode()&(fs.ModeSocket|fs.ModeNamedPipe) != 0:
		return true
	case info.Mode()&0o004 == 0: // closed to other users, but a job may be its owner
		return true
	case name == "src": // a toolchain's own, such as Go's, is part of it
		return top
	case name == "conf": // a JDK's or Maven's is too, and a server's has logs beside it
		return top || holdsAny(dir, "logs")
	case info.Mode().IsRegular():
		return top && info.Mode()&0o111 == 0
	}
	return entry.IsDir() && holdsAny(filepath.Join(dir, name), databaseFiles...)
}

// showLinkedPrograms shows a program that was built in a hidden folder, and linked onto the PATH from there.
func (s *system) showLinkedPrograms() {
	for _, dir := range []string{"/usr/local/bin", "/usr/local/sbin"} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.Type() != fs.ModeSymlink {
				continue
			}
			target, err := host.RealPath(filepath.Join(dir, entry.Name()))
			if err != nil || !contains("/usr", target) || s.includes(target) {
				continue
			}
			if info, err := os.Stat(target); err == nil && info.Mode().IsRegular() && info.Mode()&0o005 == 0o005 {
				s.mount(target)
			}
		}
	}
}

// leaveOut shows the folders above a host path entry by entry, without that path. A cover
// would not do, since it goes when the file is replaced, as a secret is when it is rotated.
func (s *system) leaveOut(hidden string) {
	for {
		i := slices.IndexFunc(s.mounts, func(m confine.Mount) bool { return contains(m.Source, hidden) })
		if i < 0 {
			return
		}
		parent := s.mounts[i]
		s.mounts = slices.Delete(s.mounts, i, i+1)
		if parent.Source == hidden {
			continue
		}
		entries, _ := os.ReadDir(parent.Source)
		for _, entry := range entries {
			source, target := filepath.Join(parent.Source, entry.Name()), filepath.Join(parent.Target, entry.Name())
			if link, err := os.Readlink(source); err == nil {
				s.symlinks[target] = link
			} else {
				s.mounts = append(s.mounts, confine.Mount{Source: source, Target: target, Optional: true})
			}
		}
	}
}

// includes reports whether a path lies at or below something that is shown.
func (s *system) includes(path string) bool {
	for link := range s.symlinks {
		if contains(link, path) {
			return true
		}
	}
	return slices.ContainsFunc(s.mounts, func(m confine.Mount) bool { return contains(m.Target, path) })
}

func holdsAny(dir string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	})
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := filepath.Match(pattern, name)
		return matches
	})
}
