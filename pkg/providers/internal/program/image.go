package program

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An image is what a Site knows of its sandbox's image.
type image struct {
	env          map[string]string
	writableRoot bool
}

// ImageSite describes a sandbox whose guest is told of an image. Unless the profile declares
// its own, it offers the usual languages and installers, and each job looks for its own in the image.
func ImageSite(settings providers.Settings) Site {
	tools := settings.Toolchain
	if tools.Runtimes == nil {
		tools.Runtimes = map[string][]string{languagePython: {"python3"}, languageNode: {"node"}, "bash": {"bash"}}
	}
	if tools.Installers == nil {
		tools.Installers = map[string][]string{
			wire.EcosystemPython: {"pip3", "install"}, wire.EcosystemNode: {"npm", "install"},
			wire.EcosystemGo: {"go", "install"}, wire.EcosystemCargo: {"cargo", "install"},
		}
	}
	site := Site{
		User: confine.User, Home: confine.Home, Temp: confine.Temp, Path: settings.Path, SystemPath: SystemPath, Env: settings.Env,
		Toolchain: Toolchain{Toolchain: tools}, image: &image{writableRoot: settings.WritableRoot},
		Shared: slices.Concat(settings.Limits.ReadPaths, settings.Limits.WritePaths),
	}
	if settings.WritableRoot {
		site.User, site.Home = stream.UserMark, stream.HomeMark
	}
	return site
}

// HasImage reports whether it is an ImageSite.
func (s *Site) HasImage() bool { return s.image != nil }

func (s *Site) writableRoot() bool { return s.image != nil && s.image.writableRoot }

// UseImage takes what a guest says of its image, if anything. It reports whether that is the kind of sandbox that the site describes.
func (s *Site) UseImage(told *stream.Image) bool {
	if s.image == nil || told == nil {
		return s.image == nil && told == nil
	}
	if told.WritableRoot != s.image.writableRoot {
		return false
	}
	s.image = &image{env: map[string]string{}, writableRoot: told.WritableRoot}
	for _, entry := range told.Env {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" && !strings.Contains(entry, "\x00") {
			s.image.env[name] = value
		}
	}
	if path := s.image.env["PATH"]; path != "" {
		s.SystemPath = filepath.SplitList(path)
	}
	// These depend on the job's user.
	for _, name := range []string{"PATH", "HOME", "USER", "LOGNAME"} {
		delete(s.image.env, name)
	}
	return true
}

// needs returns the program of a runtime or an installer, if only the guest can tell whether the sandbox has it.
func (s *Site) needs(argv []string) string {
	if s.image == nil {
		return ""
	}
	return argv[0]
}

// With returns a toolchain that also has what only the other one has.
func (t Toolchain) With(other Toolchain) Toolchain {
	union := func(ours, theirs map[string][]string) map[string][]string {
		all := map[string][]string{}
		maps.Copy(all, theirs)
		maps.Copy(all, ours)
		return all
	}
	t.Runtimes, t.Installers = union(t.Runtimes, other.Runtimes), union(t.Installers, other.Installers)
	return t
}
