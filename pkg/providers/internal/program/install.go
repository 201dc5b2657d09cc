package program

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	pipName    = regexp.MustCompile(`^pip[0-9.]*$`)
	pythonName = regexp.MustCompile(`^(python|pypy)[0-9.]*$`)
)

// An installation is an installer's command, short of the specs.
type installation struct {
	argv []string
	env  map[string]string
	dir  string

	prefix   string // where packages go
	registry string // empty leaves it to the installer
}

func (s *Site) install(r *wire.ExecutionRequest) (stream.Program, error) {
	ecosystem := r.InstallEcosystem()
	in := installation{
		argv: slices.Clone(s.Installers[ecosystem]), env: map[string]string{},
		prefix: path.Join(s.Home, prefix), registry: s.Registries[ecosystem],
	}
	if len(in.argv) == 0 {
		return stream.Program{}, unsupported("an installer for", ecosystem)
	}
	switch name, args := path.Base(in.argv[0]), in.argv[1:]; {
	case pipName.MatchString(name) && in.has("install"):
		in.pip(s.venvPackages != "")
	case pythonName.MatchString(name) && strings.Contains(strings.Join(args, " "), "-m pip ") && in.has("install"):
		in.dir = "/" // -m would run a pip.py in the workspace
		in.pip(s.venvPackages != "")
	case name == "npm" && in.has("install", "i", "add"):
		in.npm()
	case name == "go" && in.has("install"):
		in.golang()
	case name == "cargo" && in.has("install"):
		in.cargo()
	}
	return stream.Program{Argv: append(in.argv, r.Packages...), Env: s.environment(in.env), Dir: in.dir}, nil
}

// has reports whether the command holds one of these words or flags.
func (in *installation) has(words ...string) bool {
	return slices.ContainsFunc(in.argv[1:], func(arg string) bool {
		word, _, _ := strings.Cut(arg, "=")
		return slices.Contains(words, word)
	})
}

// add ends the options too, so that no spec can be taken for one.
func (in *installation) add(flags []string, registryFlag string) {
	in.argv = append(slices.DeleteFunc(in.argv, func(arg string) bool { return arg == "--" }), flags...)
	if in.registry != "" && registryFlag != "" {
		in.argv = append(in.argv, registryFlag+"="+in.registry)
	}
	in.argv = append(in.argv, "--")
}

func (in *installation) pip(inVenv bool) {
	flags := []string{"--no-input", "--disable-pip-version-check"}
	switch {
	case in.has("--user", "--target", "-t", "--prefix", "--root"): // the profile has chosen
	case inVenv: // which refuses --user
		flags = append(flags, "--prefix="+in.prefix)
	default:
		flags = append(flags, "--user")
	}
	// PEP 668 guards the system's packages, which --user leaves alone. Older pips lack the flag.
	in.env["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
	if in.registry != "" {
		in.env["PIP_CONFIG_FILE"] = "/dev/null" // or a pip.conf in the home could add an index
	}
	in.add(flags, "--index-url")
}

func (in *installation) npm() {
	flags := []string{"--no-audit", "--no-fund", "--no-update-notifier"}
	if !in.has("--prefix") {
		// A global install also reads no package.json or .npmrc in the workspace.
		flags = append(flags, "--global", "--prefix="+in.prefix)
	}
	if in.registry != "" {
		flags = append(flags, "--userconfig=/dev/null") // or an .npmrc in the home could redirect a scope
	}
	in.add(flags, "--registry")
}

func (in *installation) golang() {
	in.env["GOBIN"] = path.Join(in.prefix, "bin")
	if in.registry != "" {
		in.env["GOPROXY"] = in.registry
	}
	in.add(nil, "")
}

func (in *installation) cargo() {
	var flags []string
	if !in.has("--root") {
		flags = []string{"--root=" + in.prefix}
	}
	in.add(flags, "--index")
}
