//go:build tools

// Package tools tests the broker with the real installers and
// clients, in local sandboxes, against servers on loopback. `make test-tools` runs it.
package tools

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/testing/testregistry"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers/providertest"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var (
	bin   = os.Getenv("SANDYARD_TEST_BIN")
	check = testfleet.Check
	// prefixes are where the tools that are not in /usr/bin are installed.
	prefixes []string
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4")
	flag.Parse()
	if err := findTools(); err != nil || bin == "" {
		fmt.Fprintln(os.Stderr, "run these tests with `make test-tools`:", err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func findTools() error {
	for _, ask := range [][]string{{"go", "env", "GOROOT"}, {"rustc", "--print", "sysroot"}} {
		prefix, err := exec.Command(ask[0], ask[1:]...).Output()
		if err != nil {
			return fmt.Errorf("%s: %w", ask[0], err)
		}
		prefixes = append(prefixes, strings.TrimSpace(string(prefix)))
	}
	for _, tool := range []string{"pip3", "npm", "git", "curl", "openssl", "cc"} {
		if _, err := os.Stat("/usr/bin/" + tool); err == nil {
			continue
		}
		path, err := exec.LookPath(tool)
		if err != nil {
			return err
		}
		prefixes = append(prefixes, filepath.Dir(filepath.Dir(path)))
	}
	slices.Sort(prefixes)
	prefixes = slices.DeleteFunc(slices.Compact(prefixes), func(prefix string) bool { return prefix == "/usr" })
	return nil
}

type object = map[string]any

// A profile is the parts of one that these tests vary.
type profile struct {
	allow       []string
	install     object
	credentials []object
	registries  object
	env         object
	read        []string
	lax         bool
}

func (p profile) config(t *testing.T, ca *testregistry.CA) string {
	policy := object{
		"timeout": "5m", "strict": !p.lax, "fs_allow_read": slices.Concat(prefixes, p.read),
		"network_egress": "allowlist", "network_allow": p.allow, "network_allow_private": []string{"127.0.0.1/32"},
	}
	env, path := object{"GOSUMDB": "off", "GOTOOLCHAIN": "local"}, []string{}
	for _, prefix := range prefixes {
		path = append(path, filepath.Join(prefix, "bin"))
	}
	for name, value := range p.env {
		env[name] = value
	}
	settings := object{"policy": policy, "env": env, "path": path}
	if p.install != nil {
		policy["package_install"] = p.install
	}
	if p.credentials != nil {
		policy["credentials"] = p.credentials
	}
	if p.registries != nil {
		settings["local"] = object{"package_registries": p.registries}
	}
	text, err := yaml.Marshal(object{"egress": object{"ca_file": ca.File()}, "profiles": object{"default": settings}})
	check(t, err)
	return string(text)
}

func (p profile) session(t *testing.T, ca *testregistry.CA, env ...string) *providertest.Session {
	return providertest.NewFleet(t, bin, p.config(t, ca), env...).Session(t, "default")
}

// wantDenied requires an action to fail, with a notice that has all of some words.
func wantDenied(t *testing.T, s *providertest.Session, action client.Action, words ...string) {
	t.Helper()
	r := s.Do(action, client.Options{})
	if r.ExitCode == 0 || !slices.ContainsFunc(r.Notices, func(n wire.Notice) bool {
		return n.Code == wire.NoticeEgressDenied && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(n.Message, word) })
	}) {
		t.Errorf("got exit code %d, stderr %q and notices %v; want a failure, and a denial with %q", r.ExitCode, r.Stderr, r.Notices, words)
	}
}

func writeFile(s *providertest.Session, path, content string) {
	s.Want(fmt.Sprintf("mkdir -p $(dirname %s) && cat > %[1]s <<'END'\n%s\nEND", path, content), "")
}
