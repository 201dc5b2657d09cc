//go:build tools

package tools

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var everyEcosystem = object{"ecosystems": []string{"python", "node", "go", "cargo"}}

// registries holds one of each, whose tool has this version and a dependency where that is possible.
type registries struct{ python, node, golang, cargo *testregistry.Server }

func newRegistries(t *testing.T, ca *testregistry.CA, version string) registries {
	dependency := testregistry.Release{Name: "dep", Version: "1.0.0"}
	return registries{
		python: ca.Python(t, dependency, testregistry.Release{Name: "tool", Version: version, Program: "tool-py", Requires: []string{"dep"}}),
		node: ca.NPM(t, dependency, testregistry.Release{
			Name: "tool", Version: version, Program: "tool-js", Requires: []string{"dep"}, InstallScript: "echo built > ~/script-ran",
		}),
		golang: ca.Go(t, testregistry.Release{Name: "example.test/tool-go", Version: "v" + version}),
		cargo:  ca.Cargo(t, testregistry.Release{Name: "tool-rs", Version: version}),
	}
}

func (r registries) declared() object {
	return object{"python": r.python.Index, "node": r.node.Index, "go": r.golang.Index, "cargo": r.cargo.Index}
}

func (r registries) all() []*testregistry.Server {
	return []*testregistry.Server{r.python, r.node, r.golang, r.cargo}
}

// plant writes every file by which a job might send an installer to these registries.
func (r registries) plant(s *providertest.Session) {
	for _, path := range []string{"~/.config/pip/pip.conf", "~/.pip/pip.conf", "pip.conf"} {
		writeFile(s, path, fmt.Sprintf("[global]\nindex-url = %s\nextra-index-url = %[1]s", r.python.Index))
	}
	for _, path := range []string{"~/.npmrc", "~/.local/etc/npmrc", ".npmrc"} {
		writeFile(s, path, "registry="+r.node.Index+"\nignore-scripts=true")
	}
	writeFile(s, "package.json", fmt.Sprintf(`{"dependencies": {"tool": "%s/tool/-/tool-9.0.0.tgz"}}`, r.node.URL))
	writeFile(s, "~/.config/go/env", "GOPROXY="+r.golang.Index+"\nGOFLAGS=-n")
	for _, path := range []string{"~/.cargo/config.toml", ".cargo/config.toml"} {
		writeFile(s, path, fmt.Sprintf("[source.crates-io]\nreplace-with = 'mine'\n[source.mine]\nregistry = %q", r.cargo.Index))
	}
}

func TestInstallsLastAndNoFileOfAJobsRedirectsThem(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	honest, planted := newRegistries(t, ca, "1.0.0"), newRegistries(t, ca, "9.0.0")
	p := profile{allow: []string{"registries"}, install: everyEcosystem, registries: honest.declared()}
	for _, server := range planted.all() {
		p.allow = append(p.allow, server.Host)
	}
	s := p.session(t, ca)
	planted.plant(s)

	for ecosystem, spec := range map[string]string{"python": "tool", "node": "tool", "go": "example.test/tool-go@latest", "cargo": "tool-rs"} {
		var live strings.Builder
		r := s.Do(client.Install(ecosystem, spec), client.Options{Stdout: io.Discard, Stderr: &live})
		if r.Status != wire.StatusCompleted || r.ExitCode != 0 || len(r.Notices) > 0 || live.String() != string(r.Stderr) {
			t.Fatalf("installing for %s: %s, exit code %d, notices %v, error %v\n%s%s", ecosystem, r.Status, r.ExitCode, r.Notices, r.Err(), r.Stdout, r.Stderr)
		}
	}
	use := func() {
		t.Helper()
		s.Want(`{ tool-py; tool-js; tool-go; tool-rs; python3 -c 'import dep'; node -e 'require("tool")'; cat ~/script-ran; } | sort -u`,
			"built\ndep 1.0.0\nexample.test/tool-go v1.0.0\ntool 1.0.0\ntool-rs 1.0.0\n")
	}
	use()
	s.Fleet.Worker(t, "stop").WantStatus(0)
	use()
	for _, server := range planted.all() {
		if uris := server.Requests().URIs(); len(uris) > 0 {
			t.Errorf("a planted file sent an installer to %s for %q", server.Host, uris)
		}
	}
}

func TestRegistriesAreThoseOfAPristineSandbox(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	mirror, planted := newRegistries(t, ca, "1.0.0"), newRegistries(t, ca, "9.0.0")
	s := profile{
		allow: []string{"registries", "github"}, install: everyEcosystem,
		env: object{"PIP_INDEX_URL": mirror.python.Index, "npm_config_registry": mirror.node.Index, "GOPROXY": mirror.golang.Index + ",direct"},
	}.session(t, ca)
	s.Fleet.Worker(t, "check").WantStatus(0).WantInStdout(mirror.python.Host, mirror.node.Host, mirror.golang.Host, "static.crates.io", "codeload.github.com")

	planted.plant(s)
	s.Fleet.KillWorker(t) // the next worker asks again
	s.OK(client.Install("python", "tool"))
	s.OK(client.Install("node", "tool"))
	s.Want("{ tool-py; tool-js; } | grep tool", "tool 1.0.0\ntool 1.0.0\n")
	wantDenied(t, s, client.Command("curl -fsS "+planted.python.Index), planted.python.Host)
}

func TestInterruptedInstallSaysSoAndAnotherRepairsIt(t *testing.T) {
	t.Parallel()
	ca := testregistry.NewCA(t)
	npm := ca.NPM(t, testregistry.Release{Name: "slow", Version: "1.0.0", Program: "slow", InstallScript: "test -e ~/hurry || { echo waiting > /tmp/fifo; sleep 300; }"})
	python := ca.Python(t, testregistry.Release{Name: "tool", Version: "1.0.0", Program: "tool-py"})
	s := profile{
		allow: []string{"registries"}, install: object{"ecosystems": []string{"python", "node"}}, registries: object{"node": npm.Index, "python": python.Index},
	}.session(t, ca)
	wantIncomplete := func(r *client.Result) {
		t.Helper()
		if !slices.ContainsFunc(r.Notices, func(n wire.Notice) bool { return n.Code == wire.NoticeInstallIncomplete }) {
			t.Fatalf("got %s with exit code %d and notices %v, want %s", r.Status, r.ExitCode, r.Notices, wire.NoticeInstallIncomplete)
		}
	}

	// npm is killed in the middle of replacing a package, with the old one moved aside.
	s.Want("touch ~/hurry", "")
	s.OK(client.Install("node", "slow"))
	s.Want(`rm ~/hurry; mkfifo /tmp/fifo
		(read </tmp/fifo; for p in /proc/[0-9]*; do grep -qa '^npm' $p/cmdline && kill -9 ${p#/proc/}; done) >/dev/null 2>&1 &`, "")
	wantIncomplete(s.Do(client.Install("node", "slow"), client.Options{}))
	s.Want("touch ~/hurry", "")
	s.OK(client.Install("node", "slow"))
	s.Want("slow", "slow 1.0.0\n")

	// pip is stopped, and what is there of the package passes for all of it.
	s.OK(client.Install("python", "tool"))
	wantIncomplete(s.Do(client.Install("python", "tool"), client.Options{Timeout: 20 * time.Millisecond}))
	s.Want("rm ~/.local/bin/tool-py ~/.local/lib/python*/site-packages/tool-*.dist-info/RECORD", "")
	s.OK(client.Install("python", "tool"))
	s.Want("tool-py", "tool 1.0.0\n")
}
