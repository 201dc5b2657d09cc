package config_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/sandyard-project/sandyard/internal/worker/config"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const fileName = "/etc/yard/config.yaml"

func parse(t testing.TB, text string) *config.Config {
	t.Helper()
	c, err := config.Parse(fileName, []byte(text))
	if err != nil {
		t.Fatalf("Parse: %v, of\n%.2000s", err, text)
	}
	return c
}

func read(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// wantSame compares exported fields, and tells nil from empty.
func wantSame(t testing.TB, what string, got, want any) {
	t.Helper()
	g, err := json.Marshal(got)
	if err != nil {
		t.Fatal(err)
	}
	if w, err := json.Marshal(want); err != nil || !bytes.Equal(g, w) {
		t.Errorf("%s =\n%s, want\n%s (%v)", what, g, w, err)
	}
}

func TestLoad_HasABuiltInConfiguration(t *testing.T) {
	t.Parallel()
	got, err := config.Load("")
	if err != nil {
		t.Fatal(err)
	}
	provider := "local"
	if runtime.GOOS == "darwin" {
		provider = "docker"
	}
	wantSame(t, "the built-in configuration", got, config.Config{
		DefaultProfile: "default",
		Worker:         config.Worker{MaxProtocol: wire.NewestProtocol, TimeoutCeiling: time.Hour, Concurrency: 32, MaxSandboxes: 256},
		Extensions:     config.Extensions{MaxModuleMB: 10, MemoryMB: 256, Timeout: 30 * time.Second},
		Audit:          config.Audit{Record: "digest"},
		Profiles: map[string]*config.Profile{"default": {
			Name: "default", Type: provider, Scope: wire.PerSession, IdleTimeout: 15 * time.Minute,
			Environment: config.EnvironmentManaged, Identity: config.Identity{Mode: config.IdentityAgent},
			Policy: config.Policy{
				Permissions: wire.Policy{Timeout: 120_000}, BackgroundTimeout: 8 * time.Hour,
				NetworkEgress: egress.Deny, Limits: providers.Limits{MemoryMB: 4096, Pids: 1024}, Strict: true,
			},
		}},
	})
}

func TestParse_ReadsEveryKey(t *testing.T) {
	t.Parallel()
	c := parse(t, read(t, "testdata/every-key.yaml"))
	wantSame(t, "egress", c.Egress, config.Egress{CAFile: "/etc/yard/corporate-ca.pem", UpstreamProxy: "http://proxy.example.com:3128"})
	wantSame(t, "audit", c.Audit, config.Audit{Record: "digest", Retention: 720 * time.Hour})
	both := []string{"python", "node"}
	wantSame(t, "the policy", c.Profiles["default"].Policy, config.Policy{
		Permissions: wire.Policy{Timeout: 120_000, Languages: &both, PackageInstall: &wire.InstallPolicy{
			Ecosystems: both, Timeout: 600_000, Allow: []string{}, Deny: []string{},
		}},
		BackgroundTimeout: 8 * time.Hour, MinAge: 72 * time.Hour, NetworkEgress: egress.Deny,
		NetworkAllow:        []string{"registries", "github", "api.example.com", "*.example.org", "localhost:8443"},
		NetworkAllowPrivate: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
		Credentials: []egress.Credential{
			{Host: "api.example.com", Header: "Authorization", ValueFile: "/etc/yard/token.txt"},
			{Host: "git.example.com", BasicUser: "bot", ValueFile: "/etc/yard/git.txt", Paths: []string{"/team/repo.git/"}},
		},
		Limits: providers.Limits{ReadPaths: []string{}, WritePaths: []string{}, CPU: 1, MemoryMB: 1024, Pids: 512, DiskMB: 10240}, Strict: true,
		Set: []wire.Limit{wire.LimitCPU, wire.LimitMemory, wire.LimitPids, wire.LimitDisk, wire.LimitNetwork},
	})
	wantSame(t, "the back end", c.Profiles["default"].Backend, config.Backend{
		Runtimes:   map[string][]string{"python": {"python3"}, "node": {"node"}},
		Installers: map[string][]string{"python": {"pip", "install"}},
		Registries: map[string]config.URLs{"python": {"https://mirror.example.com/simple"}},
		Rules:      map[string][]string{"python": {"my-rule"}},
	})
}

func TestParse_TellsEmptyFromAbsent(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string]wire.Policy{
		"":                                  {},
		"languages: []":                     {Languages: &[]string{}},
		"package_install: {}":               {PackageInstall: &wire.InstallPolicy{Ecosystems: []string{"python"}}},
		"package_install: {ecosystems: []}": {PackageInstall: &wire.InstallPolicy{Ecosystems: []string{}}},
	} {
		want.Timeout = 120_000
		c := parse(t, withPolicy(policy))
		wantSame(t, policy, c.Profiles["p"].Policy.Permissions, want)
		wantSame(t, policy+", printed", parse(t, string(c.YAML())), c)
	}
}

func TestParse_GivesOtherSpellingsTheSameMeaning(t *testing.T) {
	t.Parallel()
	const clean = "profiles:\n  p:\n    env: {A: \"010\", B: \"true\"}\n    policy:\n      timeout: 90s\n      languages: [python]\n"
	inUTF16 := func(order binary.AppendByteOrder) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + clean)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	for name, text := range map[string]string{
		"a byte-order mark": "\ufeff" + clean,
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16LE":          inUTF16(binary.LittleEndian),
		"UTF-16BE":          inUTF16(binary.BigEndian),
		"markers":           "%YAML 1.2\n---\n---\n" + clean + "...\n---\n# the end",
		"bare seconds":      strings.Replace(clean, "90s", "90", 1),
		"a capital":         strings.Replace(clean, "python", "Python", 1),
		"no quotes":         strings.ReplaceAll(clean, `"`, ""),
		"JSON":              `{"profiles":{"p":{"env":{"A":"010","B":true},"policy":{"timeout":"1m30s","languages":["python"]}}}}`,
		"tabs":              "{\n\t\"profiles\": {p: {\n\t\tenv: {A:\t'010', B: true},\n\t\tpolicy: {timeout: 90s, languages: [python]}}}\n}\t# end",
		"two merged":        strings.Replace(clean, "timeout: 90s", "<<: [{timeout: 90s}, {timeout: 1h}]", 1),
		"merge keys":        strings.Replace(clean, "90s", "90s\n      <<: [&a {timeout: 1h}, *a]", 1),
		"1 MiB":             clean + strings.Repeat("#", 1<<20-len(clean)),
	} {
		wantSame(t, name, parse(t, text), parse(t, clean))
	}
}

func TestParse_GivesEachAliasItsOwnCopy(t *testing.T) {
	t.Parallel()
	c := parse(t, "default_profile: b\nprofiles:\n  a: &base\n    path: [bin]\n    policy: {timeout: 5}\n  b:\n    <<: *base\n    policy: {pids: 9}\n")
	c.Profiles["a"].Path[0] = "changed"
	b := c.Profiles["b"]
	wantSame(t, "b's path, timeout and pids", []any{b.Path, b.Policy.Permissions.Timeout, b.Policy.Pids}, []any{[]string{"/etc/yard/bin"}, 120_000, 9})
}

func TestDecodeBackend_ReadsAProvidersOwnKeys(t *testing.T) {
	t.Parallel()
	type mount struct {
		Source string `yaml:"source"`
		Size   *uint8 `yaml:"size"`
	}
	type settings struct {
		Image  string         `yaml:"image"`
		Kept   string         `yaml:"kept"`
		Wait   time.Duration  `yaml:"wait"`
		Mounts []mount        `yaml:"mounts"`
		Extra  map[string]any `yaml:"extra"`
	}
	const file = "profiles:\n  p:\n    type: vm\n    vm:\n      language_runtimes: {sh: [sh]}\n      image: 1.10\n      wait: 3\n" +
		"      extra: {a: [true, x]}\n      mounts:\n        - {source: a, size: 0}\n"
	want := settings{"1.10", "default", 3 * time.Second, []mount{{"a", new(uint8)}}, map[string]any{"a": []any{true, "x"}}}
	for _, text := range []string{file, string(parse(t, file).YAML())} {
		got := settings{Kept: "default"}
		if err := parse(t, text).Profiles["p"].DecodeBackend(&got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("DecodeBackend = %+v, %v; want %+v", got, err, want)
		}
	}
	for more, want := range map[string]string{
		"        - {sorce: b}":      `:11: profiles.p.vm.mounts[1].sorce: unknown key; the nearest known key is "source"`,
		"        - {size: 256}":     `:11: profiles.p.vm.mounts[1].size: "256" is not a whole number in range`,
		"      package_rule: {a: }": `:11: profiles.p.vm.package_rule: unknown key; the nearest known key is "package_rules"`,
	} {
		wantError(t, parse(t, file+more).Profiles["p"].DecodeBackend(&settings{}), fileName+want)
	}
}

// The digests are those that release 5cc10b6 gives. Were they to differ, a fleet in a rolling deploy would report a disagreement.
func TestDigest_IsThatOfTheLastRelease(t *testing.T) {
	t.Parallel()
	got := map[string]string{}
	for _, file := range []string{"testdata/every-key.yaml", "testdata/spellings.yaml"} {
		c := parse(t, read(t, file))
		wantSame(t, file+", printed", parse(t, string(c.YAML())), c)
		for name, p := range c.Profiles {
			got[name] = p.Digest()
		}
	}
	wantSame(t, "the digests", got, map[string]string{
		"bare": "b05e4e354bea", "default": "255331528073", "empty-block": "39140a490eab", "odd name": "0a72988b9198",
	})
}

func TestYAML_HidesTheProxysPassword(t *testing.T) {
	t.Parallel()
	const proxy = "http://bot:hunter2@proxy.example.com:3128"
	c := parse(t, "egress: {upstream_proxy: '"+proxy+"'}")
	if printed := string(c.YAML()); strings.Contains(printed, "hunter2") || !strings.Contains(printed, "http://bot:xxxxx@proxy.example.com:3128") {
		t.Errorf("printed\n%s\nwant the proxy without its password", printed)
	}
	wantSame(t, "the proxy in use", c.Egress.UpstreamProxy, proxy)
}

func TestPreset_AsksNothingOfAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"coding", "analysis", "tasks"} {
		data, err := config.Preset(name)
		if err != nil {
			t.Fatal(err)
		}
		p := parse(t, string(data)).Profiles["default"]
		wantSame(t, name+"'s type and limits", []any{p.Type, p.Policy.Set}, []any{"local", []wire.Limit{wire.LimitNetwork}})
		uncommented := regexp.MustCompile(`(?m)^( +)# (\w+: )`).ReplaceAllString(string(data), "$1$2")
		if got := parse(t, uncommented).Profiles["default"].Policy.MemoryMB; got != 8192 {
			t.Errorf("%s with its suggestions taken has memory_mb %d, want 8192", name, got)
		}
	}
	_, err := config.Preset("other")
	wantError(t, err, "coding, analysis or tasks")
}

func FuzzParse(f *testing.F) {
	f.Add(read(f, "testdata/every-key.yaml"))
	f.Add(read(f, "presets/analysis.yaml"))
	f.Add("profiles:\n  a: &a\n    env:\n      \"é: \\t\": |\n        x\n    policy: {strict: no, network_egress: allow}\n  default: {<<: *a}\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := config.Parse(fileName, []byte(text))
		if err != nil {
			wantError(t, err, fileName)
			return
		}
		printed := parse(t, string(c.YAML()))
		printed.Egress.UpstreamProxy = c.Egress.UpstreamProxy // its password is hidden
		wantSame(t, "the printed configuration", printed, c)
	})
}
