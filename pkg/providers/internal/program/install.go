package program

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// InstallIncomplete goes with an install that was killed.
var InstallIncomplete = wire.Notice{
	Code:    wire.NoticeInstallIncomplete,
	Message: "the installer was killed, so packages may be partly installed; run the same install again",
}

// A tool is an installer that we know the flags of.
type tool int

const (
	toolUnknown tool = iota
	toolPip
	toolPythonPip
	toolNPM
	toolGo
	toolCargo
)

var (
	pipName      = regexp.MustCompile(`^pip[0-9.]*$`)
	pythonName   = regexp.MustCompile(`^(python|pypy)[0-9.]*$`)
	installVerbs = []string{"install", "i", "add"}
)

// An installation is an installer's command, short of the specs. What is added
// to it keeps the files that a job can write from redirecting it.
type installation struct {
	argv []string
	env  map[string]string
	dir  string

	prefix     string   // where packages go
	registries []string // the main one first; none leaves it to the installer

	// After a try that was cut short, these flags are added and what these globs match in the home is removed.
	// Of what links match, only symlinks are.
	repairFlags, debris, links []string
}

func (in *installation) tool() tool {
	switch name, installs := path.Base(in.argv[0]), slices.Contains(in.argv[1:], "install"); {
	case name == "npm" && slices.ContainsFunc(in.argv[1:], func(arg string) bool { return slices.Contains(installVerbs, arg) }):
		return toolNPM
	case !installs:
	case pipName.MatchString(name):
		return toolPip
	case pythonName.MatchString(name) && strings.Contains(strings.Join(in.argv, " "), " -m pip "):
		return toolPythonPip
	case name == "go":
		return toolGo
	case name == "cargo":
		return toolCargo
	}
	return toolUnknown
}

func (s *Site) install(r *wire.ExecutionRequest) (stream.Program, error) {
	ecosystem := r.InstallEcosystem()
	in := installation{
		argv: slices.Clone(s.Installers[ecosystem]), env: map[string]string{},
		prefix: path.Join(s.Home, prefix), registries: s.registries(ecosystem),
	}
	if len(in.argv) == 0 {
		return stream.Program{}, unsupported("an installer for", ecosystem)
	}
	tool := in.tool()
	switch tool {
	case toolPythonPip:
		in.dir = "/" // -m would run a pip.py in the workspace
		fallthrough
	case toolPip:
		in.pip(s.Venv.Root != "", s.writableRoot(), s.Env["PIP_CONFIG_FILE"] != "")
	case toolNPM:
		in.npm(s.found[ecosystem])
	case toolGo:
		in.golang()
	case toolCargo:
		in.cargo()
	case toolUnknown:
	}
	if tool != toolUnknown { // nothing that a job has installed may stand in for the tool
		in.env["PATH"] = cmp.Or(s.Env["PATH"], strings.Join(slices.Concat(s.Path, s.SystemPath), ":"))
	}

	p := stream.Program{Env: s.environment(in.env), Dir: in.dir, Needs: s.needs(in.argv)}
	specs := r.Packages
	if len(r.Conditions) > 0 {
		if tool != toolPip && tool != toolPythonPip {
			return stream.Program{}, wire.Errorf(wire.CodeCapabilityUnsupported, "environment markers and hashes need pip, and this profile has another installer")
		}
		in.add("--requirement=/dev/stdin")
		in.argv, specs, p.Source = append([]string{"sh", "-c", sourceAsStdin, "sandyard"}, in.argv...), nil, requirementsOf(r)
	}
	p.Argv = slices.Concat(in.argv, specs)
	if in.repairFlags != nil || in.debris != nil {
		name := wire.SessionDigest(strings.Join(append(slices.Sorted(slices.Values(r.Packages)), ecosystem), " "))
		p.Repair = &stream.Repair{
			Home: s.Home, Marker: path.Join(prefix, "state/sandyard/installing", name), Debris: in.debris, Links: in.links,
			Argv: slices.Insert(slices.Clone(p.Argv), len(in.argv)-1, in.repairFlags...),
		}
	}
	return p, nil
}

// sourceAsStdin runs its arguments. They could not open the source by a name: its pipe may be another user's.
const sourceAsStdin = "exec \"$@\" <<END\n$(cat <&3)\nEND"

// requirementsOf returns an install as a requirements file, the only place where pip takes hashes.
func requirementsOf(r *wire.ExecutionRequest) string {
	var file strings.Builder
	for i, c := range r.Conditions {
		file.WriteString(r.Packages[i])
		if c.Marker != "" {
			file.WriteString(" ; " + c.Marker)
		}
		for _, hash := range c.Hashes {
			file.WriteString(" --hash=" + hash)
		}
		file.WriteString("\n")
	}
	return file.String()
}

// has reports whether the command holds one of these words or flags.
func (in *installation) has(words ...string) bool {
	return slices.ContainsFunc(in.argv[1:], func(arg string) bool {
		word, _, _ := strings.Cut(arg, "=")
		return slices.Contains(words, word)
	})
}

// add ends the options too, so that no spec can be taken for one.
func (in *installation) add(flags ...string) {
	in.argv = slices.Concat(slices.DeleteFunc(in.argv, func(arg string) bool { return arg == "--" }), flags, []string{"--"})
}

func (in *installation) pip(inVenv, writableRoot, ownConfig bool) {
	flags := []string{"--no-input", "--disable-pip-version-check"}
	// In a writable root pip chooses: the system's packages or the image's virtual environment, or else the home.
	if !writableRoot && !in.has("--user", "--target", "-t", "--prefix", "--root") { // or the profile has chosen
		place := "--user"
		if inVenv { // which refuses --user
			place = "--prefix=" + in.prefix
			in.env["SANDYARD_PIP_PREFIX"] = in.prefix // for venv_hook.py
		}
		flags = append(flags, place)
		// These are meant for a pip that is typed in a shell. An empty one counts as not set.
		for _, name := range []string{"PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER", "PIP_REQUIRE_VIRTUALENV"} {
			in.env[name] = ""
		}
	}
	// PEP 668 guards the system's packages, which --user leaves alone. Older pips lack the flag.
	in.env["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
	// Naming a file that exists makes pip skip the home's. Only the exact name /dev/null makes it skip the image's too.
	switch {
	case len(in.registries) > 0:
		in.env["PIP_CONFIG_FILE"], flags = "/dev/null", append(flags, "--index-url="+in.registries[0])
		for _, extra := range in.registries[1:] {
			flags = append(flags, "--extra-index-url="+extra)
		}
	case !ownConfig:
		in.env["PIP_CONFIG_FILE"] = "/dev/./null"
	}
	in.repairFlags = []string{"--ignore-installed"} // half a package can pass for a whole one
	in.add(flags...)
}

func (in *installation) npm(found []providers.Registry) {
	flags := []string{"--no-audit", "--no-fund", "--no-update-notifier", "--userconfig=/dev/null"}
	if !in.has("--prefix") {
		// A global install reads no package.json or .npmrc in the workspace, but would read one beneath the prefix.
		flags = append(flags, "--global", "--prefix="+in.prefix, "--globalconfig=/dev/null/npmrc")
		// npm cannot move a package aside while one that it moved aside earlier is still there.
		in.debris = []string{NodeModules + "/.*-????????", NodeModules + "/@*/.*-????????"}
		in.links = []string{prefix + "/bin/.*-????????"}
	}
	if len(in.registries) > 0 {
		flags = append(flags, "--registry="+in.registries[0])
	}
	for _, registry := range found {
		if registry.Scope != "" {
			flags = append(flags, "--"+registry.Scope+":registry="+registry.URL)
		}
	}
	in.add(flags...)
}

func (in *installation) golang() {
	in.env["GOBIN"], in.env["GOENV"] = path.Join(in.prefix, "bin"), "off"
	if len(in.registries) > 0 {
		in.env["GOPROXY"] = goProxy(in.registries)
	}
	in.add("-modcacherw")
}

// cargo reads no settings in the workspace for an install.
func (in *installation) cargo() {
	var flags []string
	if !in.has("--root") {
		flags = []string{"--root=" + in.prefix}
	}
	if len(in.registries) > 0 {
		for _, setting := range cargoSettings(in.registries[0]) {
			flags = append(flags, "--config="+setting)
		}
	}
	in.add(flags...)
}
