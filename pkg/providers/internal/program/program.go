// Package program turns a request into the program that a guest runs for it.
package program

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Packages are installed under prefix, and Node's in NodeModules. Both are
// relative to the home. Node's import ignores NODE_PATH, so a provider also
// links node_modules, in the workspace's parent, to NodeModules.
const (
	prefix      = ".local"
	NodeModules = prefix + "/lib/node_modules"
)

// SystemPath is where programs are looked for last.
var SystemPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/local/go/bin"}

// A Site describes a sandbox as its programs see it.
type Site struct {
	User, Home, Temp string
	// Path comes first on PATH, then installed programs, then SystemPath.
	Path, SystemPath []string
	Env              map[string]string
	Toolchain
	VenvHooks VenvHooks
	// Shared are the paths that show the host's files. File operations keep out of them.
	Shared []string

	// image is nil unless this is an ImageSite.
	image *image

	// UseBroker sets these.
	found       map[string][]providers.Registry
	nodeOptions string
	// starters is a folder that goes before all others on the PATH.
	starters string
}

// For returns the program that carries r out. Its error is a *wire.Error.
func (s *Site) For(r *wire.ExecutionRequest) (stream.Program, error) {
	if r.As != "" && !s.writableRoot() {
		return stream.Program{}, wire.Errorf(wire.CodeCapabilityUnsupported, "this sandbox has only one user; naming one takes a profile with writable_root")
	}
	p, err := s.program(r)
	p.As = r.As
	if r.Op.IsFile() {
		p.Home = s.Home
	}
	if r.Concurrent() || r.Context != "" {
		p.Home, p.Log = s.Home, r.Background || r.Op == wire.OpShell && !r.StreamInput
		p.OpenInput = p.Log && len(r.Input) == 0
	}
	return p, err
}

// NameOf returns what a guest calls a request or a context.
func NameOf(id string) string { return wire.IDDigest(id).String()[:32] }

func (s *Site) program(r *wire.ExecutionRequest) (stream.Program, error) {
	switch {
	case r.ContextLanguage() == wire.ContextShell:
		return s.shellCell(r)
	case r.ContextLanguage() == wire.ContextNode:
		return s.nodeCell(r)
	case r.Op == wire.OpRun:
		return stream.Program{Command: r.Command, Argv: r.Argv, Env: s.environment(r.Env), Dir: r.Cwd}, nil
	case r.Op == wire.OpShell:
		env := map[string]string{"TERM": "xterm-256color", "PS1": `sandbox:$PWD\$ `}
		maps.Copy(env, r.Env)
		return stream.Program{Command: r.Command, Argv: r.Argv, Env: s.environment(env), Dir: r.Cwd, Terminal: r.Terminal}, nil
	case r.Op == wire.OpCode && r.Context != "":
		return s.cell(r)
	case r.Op == wire.OpCode:
		return s.code(r)
	case r.Op == wire.OpInstall:
		return s.install(r)
	case r.Op == wire.OpForward:
		return stream.Program{Port: r.Port}, nil
	case r.Op.IsFile():
		return s.fileOp(r), nil
	case r.Op.Controls():
		return stream.Program{Order: &stream.Order{
			Op: r.Op, Target: NameOf(r.Target), Signal: r.Signal, Input: r.Input, Close: r.Close, Terminal: r.Terminal, From: r.From,
		}}, nil
	}
	return stream.Program{}, unsupported("the operation", string(r.Op))
}

// environment starts from nothing. Later layers win: the defaults, the image's, the profile's, extra.
func (s *Site) environment(extra map[string]string) []string {
	env := map[string]string{
		"HOME": s.Home, "USER": s.User, "LOGNAME": s.User, "TMPDIR": s.Temp, "LANG": "C.UTF-8",
		"PATH":      strings.Join(slices.Concat(s.Path, s.installed(), s.SystemPath), ":"),
		"NODE_PATH": "", // keepInstalled fills it in
		// The default is elsewhere on macOS.
		"PYTHONUSERBASE": path.Join(s.Home, prefix),
		// Output then streams, and what was printed before a kill is not lost.
		"PYTHONUNBUFFERED": "1",
	}
	if s.pythonPath("") != "" {
		env["PYTHONPATH"] = ""
	}
	if s.writableRoot() { // it would outlast a change of user
		delete(env, "PYTHONUSERBASE")
	}
	if s.image != nil {
		maps.Copy(env, s.image.env)
	}
	maps.Copy(env, s.Env)
	if own, set := s.Env["PATH"]; set {
		env["PATH"] = joinPaths(own, strings.Join(s.installed(), ":"))
	}
	if s.starters != "" {
		env["PATH"] = joinPaths(s.starters, env["PATH"])
	}
	maps.Copy(env, extra)
	s.keepInstalled(env)
	if s.nodeOptions != "" {
		env["NODE_OPTIONS"] = strings.TrimSpace(s.nodeOptions + " " + env["NODE_OPTIONS"])
	}
	list := make([]string, 0, len(env))
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

// keepInstalled adds to the search paths in env, so that those which a user sets hide nothing that was installed.
func (s *Site) keepInstalled(env map[string]string) {
	if asked, set := env["NODE_PATH"]; set {
		env["NODE_PATH"] = joinPaths(asked, path.Join(s.Home, NodeModules))
	}
	if asked, set := env["PYTHONPATH"]; set {
		env["PYTHONPATH"] = s.pythonPath(asked)
	}
}

// installed lists where installers put programs: ours, then go and cargo when typed in a shell.
func (s *Site) installed() []string {
	return []string{path.Join(s.Home, prefix, "bin"), path.Join(s.Home, "go/bin"), path.Join(s.Home, ".cargo/bin")}
}

func unsupported(what, name string) error {
	return wire.Errorf(wire.CodeCapabilityUnsupported, "this sandbox does not have %s %.40q", what, name)
}
