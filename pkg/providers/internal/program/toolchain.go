package program

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Toolchain is what a profile declares, with the provider's choices filled in.
type Toolchain struct {
	providers.Toolchain
	Venv Venv
}

// Capabilities returns what a sandbox with a guest and this toolchain can run.
func (t Toolchain) Capabilities() wire.Capabilities {
	contexts := []string{wire.ContextShell} // sh stands in for a missing bash
	for _, language := range []string{languageNode, languagePython} {
		if t.Runtimes[language] != nil {
			contexts = append(contexts, language)
		}
	}
	return wire.Capabilities{
		Operations: slices.Concat(wire.SandboxOps(), wire.ConcurrentOps(), []wire.Op{wire.OpEdit}),
		Collects:   true, Background: true, Conditions: true, Syncs: true, Contexts: contexts,
		Languages:  slices.Sorted(maps.Keys(t.Runtimes)),
		Ecosystems: slices.Sorted(maps.Keys(t.Installers)),
	}
}

// FromHost completes a toolchain, for a sandbox that uses the host's programs.
// A nil map gets the programs in dirs that the sandbox can see. It runs none of them.
func FromHost(declared providers.Toolchain, dirs []string, visible func(path string) bool) (Toolchain, error) {
	for _, commands := range []map[string][]string{declared.Runtimes, declared.Installers} {
		for name, argv := range commands {
			if len(argv) == 0 || argv[0] == "" {
				return Toolchain{}, fmt.Errorf("the command for %q is empty", name)
			}
		}
	}
	find := func(name string) string {
		for _, dir := range dirs {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && visible(path) {
				return path
			}
		}
		return ""
	}
	// Programs are named by their path, so that nothing installed later takes their place.
	offer := func(programs map[string][]string, args ...string) map[string][]string {
		found := map[string][]string{}
		for key, names := range programs {
			for _, name := range names {
				if path := find(name); path != "" && found[key] == nil {
					found[key] = append([]string{path}, args...)
				}
			}
		}
		return found
	}

	t := Toolchain{Toolchain: declared}
	if t.Runtimes == nil {
		t.Runtimes = offer(map[string][]string{languagePython: {"python3"}, languageNode: {"node"}, "bash": {"bash"}})
	}
	if t.Installers == nil {
		t.Installers = offer(map[string][]string{
			wire.EcosystemPython: {"pip3", "pip"}, wire.EcosystemNode: {"npm"}, wire.EcosystemGo: {"go"}, wire.EcosystemCargo: {"cargo"},
		}, "install")
	}
	if pip := t.Installers[wire.EcosystemPython]; pip != nil {
		path := pip[0]
		if !filepath.IsAbs(path) {
			path = find(path)
		}
		t.Venv = venvOf(path)
	}
	return t, nil
}
