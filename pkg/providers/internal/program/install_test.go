package program_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/providers/internal/program"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestInstall_AddsFlagsOnlyToInstallersThatItKnows(t *testing.T) {
	t.Parallel()
	venv := t.TempDir()
	for _, dir := range []string{"pyvenv.cfg", "lib/python3.12/site-packages"} {
		if err := os.MkdirAll(filepath.Join(venv, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	const quietPip = " --no-input --disable-pip-version-check"
	for _, c := range []struct{ installer, added, variable string }{
		{"pip3.12 install", quietPip + " --user --index-url=URL --", "PIP_CONFIG_FILE=/dev/null"},
		{"python3 -m pip install", quietPip + " --user --index-url=URL --", "PIP_BREAK_SYSTEM_PACKAGES=1"},
		{"pip install --target=/t", quietPip + " --index-url=URL --", ""},
		{venv + "/bin/pip install", quietPip + " --prefix=/h/.local --index-url=URL --", "PIP_USER="},
		{"npm i", " --no-audit --no-fund --no-update-notifier --userconfig=/dev/null --global --prefix=/h/.local --globalconfig=/dev/null/npmrc --registry=URL --", ""},
		{"go install", " -modcacherw --", "GOPROXY=URL"},
		{"/opt/cargo install", ` --root=/h/.local --config=source.crates-io.replace-with="sandyard" --config=source.sandyard.registry="URL" --`, ""},
		{"uv pip install", "", ""},
		{"pip download", "", ""},
		{"python3 install.py", "", ""},
	} {
		toolchain, err := program.FromHost(providers.Toolchain{
			Installers: map[string][]string{"python": strings.Fields(c.installer)},
			Registries: map[string][]string{"python": {"URL"}},
		}, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		site := program.Site{Home: "/h", Toolchain: toolchain}
		p, err := site.For(&wire.ExecutionRequest{Op: wire.OpInstall, Packages: []string{"a", "b"}})
		if got, want := strings.Join(p.Argv, " "), c.installer+c.added+" a b"; got != want || err != nil {
			t.Errorf("argv = %q, %v, want %q", got, err, want)
		}
		if c.variable != "" && !slices.Contains(p.Env, c.variable) {
			t.Errorf("%s: env = %q, want %s in it", c.installer, p.Env, c.variable)
		}
	}
}

func TestFor_RefusesWhatIsNotDeclared(t *testing.T) {
	t.Parallel()
	var site program.Site
	for _, r := range []wire.ExecutionRequest{{Op: wire.OpCode, Language: "python"}, {Op: wire.OpInstall}, {Op: wire.OpDestroy}} {
		if _, err := site.For(&r); wire.CodeOf(err) != wire.CodeCapabilityUnsupported {
			t.Errorf("%s: error = %v, want %s", r.Op, err, wire.CodeCapabilityUnsupported)
		}
	}
}

func TestInstall_RepairsOnlyLinksInBin(t *testing.T) {
	t.Parallel()
	toolchain, err := program.FromHost(providers.Toolchain{Installers: map[string][]string{"python": {"npm", "install"}}}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	site := program.Site{Home: "/h", Toolchain: toolchain}
	p, err := site.For(&wire.ExecutionRequest{Op: wire.OpInstall, Packages: []string{"a"}})
	if err != nil {
		t.Fatal(err)
	}
	inBin := func(glob string) bool { return strings.HasPrefix(glob, ".local/bin/") }
	if slices.ContainsFunc(p.Repair.Debris, inBin) || !slices.ContainsFunc(p.Repair.Links, inBin) {
		t.Errorf("repair = %+v, want bin among Links and not among Debris", p.Repair)
	}
}
