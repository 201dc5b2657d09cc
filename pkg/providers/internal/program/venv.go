package program

import (
	_ "embed"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

//go:embed venv_hook.py
var venvHook string

// A Venv is the virtual environment that a profile's Python installer belongs to.
// Sessions share it, so their packages go to their homes, where it does not look without a hook.
type Venv struct {
	// Root is empty if there is no such environment.
	Root string
	// packages is where it keeps packages, below Root or below a prefix.
	packages string
}

func venvOf(program string) Venv {
	root := filepath.Dir(filepath.Dir(program))
	if _, err := os.Stat(filepath.Join(root, "pyvenv.cfg")); err != nil || program == "" {
		return Venv{}
	}
	found, _ := fs.Glob(os.DirFS(root), "lib/*/site-packages")
	if len(found) == 0 {
		return Venv{}
	}
	return Venv{Root: root, packages: found[0]}
}

// SitePackages returns the folder of its own packages.
func (v Venv) SitePackages() string { return filepath.Join(v.Root, v.packages) }

func (v Venv) installed(home string) string { return filepath.Join(home, prefix, v.packages) }

func (v Venv) hook(home string) string {
	return strings.NewReplacer(`"@VENV@"`, strconv.Quote(v.Root), `"@PACKAGES@"`, strconv.Quote(v.installed(home))).Replace(venvHook)
}

// InnerHook returns the files, by name, that hook it when they appear in SitePackages.
func (v Venv) InnerHook(home string) map[string]string {
	return map[string]string{"sandyard.pth": "import _sandyard_installs\n", "_sandyard_installs.py": v.hook(home)}
}

// OuterHook returns the files, by name, that hook it when their folder is on PYTHONPATH.
func (v Venv) OuterHook(home string) map[string]string {
	return map[string]string{"sitecustomize.py": v.hook(home)}
}

// VenvHooks says which of a Venv's hooks a running sandbox has.
type VenvHooks struct {
	Inner bool
	// Outer is the folder of the outer hook.
	Outer string
}

// pythonPath returns the PYTHONPATH with which the Venv finds installed packages, given the one that was asked for.
func (s *Site) pythonPath(asked string) string {
	switch {
	case s.Venv.Root == "" || s.VenvHooks.Inner:
		return asked
	case s.VenvHooks.Outer != "":
		return joinPaths(s.VenvHooks.Outer, asked)
	}
	// The sandbox was started by a release that had no hooks.
	return joinPaths(asked, s.Venv.installed(s.Home))
}

// joinPaths leaves out an empty part, which would stand for the working folder.
func joinPaths(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + ":" + second
}
