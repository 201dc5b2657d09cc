//go:build tools

package tools

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
)

// fetched is where installers/fetch puts its programs.
var fetched, _ = filepath.Abs("../../.tools/installers-test")

// A spelling is how an ecosystem writes a package's name, one release of it, and a dependency on any release.
type spelling struct{ name, exactly, anyRelease string }

var spellings = map[string]spelling{
	"python": {"%s", "%s==%s", "%s"},
	"node":   {"%s", "%s@%s", "%s"},
	"go":     {"example.test/%s", "example.test/%s@v%s", "example.test/%s@v1.0.0"},
	"cargo":  {"%s", "%s@=%s", "%s"},
}

// releases lists what the registries hold. The young tool is too old for any installer to hold it back by itself.
func (s spelling) releases() []testregistry.Release {
	const day = 24 * time.Hour
	release := func(name, version string, age time.Duration, requires ...string) testregistry.Release {
		return testregistry.Release{Name: fmt.Sprintf(s.name, name), Version: version, Age: age, Requires: requires}
	}
	return []testregistry.Release{
		{Name: fmt.Sprintf(s.name, "dateless"), Version: "1.0.0", Undated: true},
		release("tool", "1.0.0", 90*day, fmt.Sprintf(s.anyRelease, "part")),
		release("tool", "1.1.0", 80*day, fmt.Sprintf(s.anyRelease, "part")),
		release("tool", "1.2.0", 70*day), // denied
		release("tool", "1.3.0", 10*day),
		release("part", "1.0.0", 90*day),
		release("part", "1.6.6", 80*day), // denied
		release("evil-dep", "1.0.0", 90*day),
		release("by-name", "1.0.0", 90*day, fmt.Sprintf(s.anyRelease, "evil-dep")),
		release("by-version", "1.0.0", 90*day, fmt.Sprintf(s.exactly, "part", "1.6.6")),
	}
}

var denied = []string{
	"evil-*", "example.test/evil-*",
	"part==1.6.6", "part@1.6.6", "example.test/part@v1.6.6",
	"tool>=1.2,<1.3", "tool@>=1.2.0 <1.3.0", "example.test/tool@>=v1.2.0,<v1.3.0", "tool@>=1.2, <1.3",
}

// An installer's commands run in a new folder. Install takes a package's name, and use prints the name and the version of tool.
type installer struct{ name, ecosystem, install, use string }

const (
	newProject = `echo '{"private": true}' > package.json; `
	useInNode  = `node -e 'require("tool")'`
)

var (
	npmInstaller = installer{"npm", "node", newProject + "npm install --no-audit %s", useInNode}
	installers   = []installer{
		{"pip", "python", "pip3 install -q --target . %s", "python3 -c 'import tool'"},
		{"uv", "python", "$FETCHED/uv/bin/uv pip install --target . %s", "python3 -c 'import tool'"},
		npmInstaller,
		{"pnpm10", "node", newProject + "node $FETCHED/node_modules/pnpm10/bin/pnpm.cjs add %s", useInNode},
		{"pnpm12", "node", newProject + "$FETCHED/node_modules/@pnpm/exe.*/pnpm add %s", useInNode},
		{"yarn1", "node", newProject + "node $FETCHED/node_modules/yarn/bin/yarn.js add %s", useInNode},
		{"yarn4", "node", newProject + "node $FETCHED/node_modules/@yarnpkg/cli-dist/bin/yarn.js add %s", `node -r ./.pnp.cjs -e 'require("tool")'`},
		// To build the program would take a cold cache many seconds.
		{"go", "go", "go mod init test; go get example.test/%s/lib", "go list -m example.test/tool | sed 's,.*/,,; s/ v/ /'"},
		{"cargo", "cargo", "cargo install %s", "tool"},
	}
)

func serve(t *testing.T, ca *testregistry.CA, ecosystem string, releases ...testregistry.Release) *testregistry.Server {
	return map[string]func(testing.TB, ...testregistry.Release) *testregistry.Server{
		"python": ca.Python, "node": ca.NPM, "go": ca.Go, "cargo": ca.Cargo,
	}[ecosystem](t, releases...)
}

func (in installer) command(name string) client.Action {
	return client.Command(fmt.Sprintf("mkdir %[1]s; cd %[1]s; ", name) + fmt.Sprintf(in.install, name))
}

func (in installer) wantTheRulesToHold(t *testing.T, s *providertest.Session) {
	r := s.Do(in.command("tool"), client.Options{})
	if r.ExitCode != 0 || r.Err() != nil || strings.Contains(fmt.Sprint(r.Notices), "egress_") {
		t.Fatalf("got exit code %d, error %v and notices %v\n%s%s", r.ExitCode, r.Err(), r.Notices, r.Stdout, r.Stderr)
	}
	s.Want("cd tool; "+in.use, "tool 1.1.0\n")
	wantDenied(t, s, in.command("by-name"), "evil-dep", "deny")

	r = s.Do(in.command("by-version"), client.Options{})
	if notices := fmt.Sprint(r.Notices); r.ExitCode == 0 || !strings.Contains(notices, "part") || !strings.Contains(notices, "deny") {
		t.Errorf("a dependency on a denied release got exit code %d and notices %v\n%s%s", r.ExitCode, notices, r.Stdout, r.Stderr)
	}
}

// wantNothingRefusedFetched allows for the date of a Go release, which the broker reads, and its go.mod, which go needs for its graph.
func wantNothingRefusedFetched(t *testing.T, server *testregistry.Server) {
	for _, uri := range server.Requests().URIs() {
		withheld := slices.ContainsFunc([]string{"1.6.6", "1.2.0", "1.3.0"}, func(version string) bool { return strings.Contains(uri, version) })
		if strings.Contains(uri, "evil") || withheld && !strings.HasSuffix(uri, ".mod") && !strings.HasSuffix(uri, ".info") {
			t.Errorf("%s was asked for %s", server.Host, uri)
		}
	}
}

func TestEveryInstallerKeepsToThePackageRules(t *testing.T) {
	t.Parallel()
	ca, registries := testregistry.NewCA(t), object{}
	for ecosystem, spelling := range spellings {
		server := serve(t, ca, ecosystem, spelling.releases()...)
		t.Cleanup(func() { wantNothingRefusedFetched(t, server) })
		registries[ecosystem] = server.Index
		if ecosystem == "python" || ecosystem == "go" { // their installers go through a list
			registries[ecosystem] = []string{serve(t, ca, ecosystem).Index, server.Index}
		}
	}
	fleet := providertest.NewFleet(t, bin, profile{
		allow: []string{"registries"}, registries: registries, env: object{"FETCHED": fetched}, read: []string{fetched},
		install: object{"ecosystems": everyEcosystem["ecosystems"], "deny": denied, "min_age": "720h"},
	}.config(t, ca))
	for _, in := range installers {
		t.Run(in.name, func(t *testing.T) {
			t.Parallel()
			in.wantTheRulesToHold(t, fleet.Session(t, "default"))
		})
	}

	t.Run("submit", func(t *testing.T) {
		t.Parallel()
		s := fleet.Session(t, "default")
		wantDenied(t, s, client.Install("python", "by-name"), "evil-dep", "deny")
		s.OK(client.Install("python", "tool>=1"))
		s.Want("python3 -c 'import tool, part'", "tool 1.1.0\npart 1.0.0\n")
		for ecosystem, spec := range map[string]string{"python": "dateless", "node": "dateless", "go": "example.test/dateless@latest", "cargo": "dateless"} {
			wantDenied(t, s, client.Install(ecosystem, spec), "min_age", " date")
		}
		young := testregistry.Release{Name: "tool", Version: "1.3.0"}
		wantDenied(t, s, client.Command("curl -fsS ${npm_config_registry%/}"+young.TarballPath()), "tool", "min_age")
		testfleet.Await(t, "the download to be audited", func() bool {
			return slices.ContainsFunc(fleet.Log(t, "package"), func(r map[string]any) bool { return r["name"] == "tool" && r["version"] == "1.1.0" })
		})
	})
}

func TestNPMKeepsToThePackageRulesOnVerdaccio(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	server := ca.Verdaccio(t, filepath.Join(fetched, "node_modules/verdaccio"), spellings["node"].releases()...)
	fleet := providertest.NewFleet(t, bin, profile{
		allow: []string{"registries"}, registries: object{"node": server.Index},
		install: object{"ecosystems": []string{"node"}, "deny": []string{"evil-*", "part@1.6.6", "tool@1.2.x"}, "min_age": "720h"},
	}.config(t, ca))
	npmInstaller.wantTheRulesToHold(t, fleet.Session(t, "default"))
	wantNothingRefusedFetched(t, server)
}

func TestAReleaseWithNoDatePassesWithoutStrict(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	undated := ca.PythonWith(t, testregistry.PythonOptions{NoDates: true}, testregistry.Release{Name: "tool", Version: "1.0.0"})
	profile{
		allow: []string{"registries"}, registries: object{"python": undated.Index}, install: object{"min_age": "72h"}, lax: true,
	}.session(t, ca).OK(client.Install("python", "tool"))
}
