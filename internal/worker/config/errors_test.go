package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/config"
)

// withProfile puts text on line 3, and withPolicy on line 4.
func withProfile(text string) string {
	return "profiles:\n  p:\n    " + strings.ReplaceAll(text, "\n", "\n    ") + "\n"
}

func withPolicy(text string) string {
	return withProfile("policy:\n  " + strings.ReplaceAll(text, "\n", "\n  "))
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error = %.300v, want it to hold %q", err, part)
		}
	}
}

func TestParse_NamesTheLineAndKeyOfAMistake(t *testing.T) {
	t.Parallel()
	const profile, policy = "3: profiles.p.", "4: profiles.p.policy."
	for _, c := range []struct{ text, where, says string }{
		{"profile: {}", "1: profile", `"profiles"`},
		{"profiles:", "1: profiles", "at least one"},
		{"\ndefault_profile: x", "2: default_profile", "no profile"},
		{"profiles: {a: {}, b: {}}", "1: profiles", "default_profile"},
		{"worker: {max_protocol: 99}", "1: worker.max_protocol", "serves protocols 1 to"},
		{"worker: {max_protocol: 0}", "1: worker.max_protocol", "above zero"},
		{"worker: {timeout_ceiling: 1m}", "1: profiles.default.policy.timeout", "2m is above"},
		{"worker: {}\n---\nprofiles: {}", "3: profiles", "second document"},
		{"worker: {}\n---\n---\naudit: {}", "4: audit", "second document"},
		{"worker:\n  concurrency: [1", "2: concurrency", "not valid YAML"},
		{"```yaml\nworker: {}\n```", "1", "code fence"},
		{withPolicy("timeout: 1m\nstrict:false"), "5: timeout", "a space after its colon"},
		{withPolicy("timeout: 1m") + "     strict: false\n", "5: strict", "indentation"},
		{withPolicy("package_install: {deny: [\u201csix\u201d]}"), policy + "package_install.deny[0]", "outside ASCII"},
		{"\n# caf\xe9", "2", "UTF-8"},
		{withPolicy("timeout: 1 # and\u2028      languages: []"), "4", "line separator"},
		{withPolicy("timeout:\u00a01m"), "4", "no-break"},
		{withPolicy("\u3000timeout: 1m"), "4", "special space"},
		{"profiles:\n\tp: {}", "2: profiles", "a tab"},
		{"\tprofiles: {p: {}}", "1", "a tab"},
		{withPolicy("pids: 4") + "\t\n", "5: pids", "a tab"},
		{withProfile("path: [/a\tb]"), "3: path", "a tab"},
		{withProfile("attach_to: \"a\tb\"\nscope: per_call"), "3: attach_to", "a tab"},

		{withProfile("type: local\ndocker: {image: x}"), "4: profiles.p.docker", `"type: docker"`},
		{withProfile("polcy: {timeout: 1}"), profile + "polcy", `"policy"`},
		{withProfile("type: env"), profile + "type", "provider"},
		{withProfile("scope: session"), profile + "scope", "per_session"},
		{withProfile("env: {A: }"), profile + "env.A", "no value"},
		{withProfile("attach_to: box"), profile + "attach_to", "attached"},
		{withProfile("environment: attached"), profile + "environment", "attach_to"},
		{withProfile("policy: {package_install: {}}\nenvironment: attached\nattach_to: box"), profile + "policy.package_install", "attached"},
		{withProfile("vm: {language_runtimes: {python: []}}\ntype: vm"), profile + "vm.language_runtimes.python", "no program"},
		{withProfile("vm: {language_runtimes: {Go: [a], go: [b]}}\ntype: vm"), profile + "vm.language_runtimes.go", "duplicate"},
		{withProfile("vm: {package_installers: {node: ['']}}\ntype: vm"), profile + "vm.package_installers.node", "no program"},
		{withProfile("vm: {package_installers: {ruby: [gem]}}\ntype: vm"), profile + "vm.package_installers.ruby", "no rule"},
		{withProfile("vm: {package_registries: {python: 'https://bot:pw@a.test/simple'}}\ntype: vm"), profile + "vm.package_registries.python", "policy.credentials"},
		{withProfile("vm: {package_registries: {go: [https://a.test, 'https://bot@b.test']}}\ntype: vm"), profile + "vm.package_registries.go", "policy.credentials"},
		{withProfile("vm: {package_registries: {cargo: []}}\ntype: vm"), profile + "vm.package_registries.cargo", "from 1 to 16"},

		{withPolicy("memory: 1"), policy + "memory", `"memory_mb"`},
		{withPolicy("package_install:"), policy + "package_install", `"package_install: {}"`},
		{withPolicy("package_install: false"), policy + "package_install", "a mapping"},
		{withPolicy("package_install: {allow: ~}"), policy + "package_install.allow", "no value"},
		{withPolicy("package_install: {allow: [six==1]}"), policy + "package_install.allow[0]", "no version"},
		{withPolicy("package_install: {deny: [six@1.2.3]}"), policy + "package_install.deny[0]", `"name==1.2.3"`},
		{withPolicy("package_install: {deny: [*six]}"), policy + "package_install.deny[0]", "quotes"},
		{withPolicy("package_install: {ecosystems: [ruby]}"), policy + "package_install.ecosystems[0]", "no rule"},
		{withPolicy("package_install: {timeout: 3601}"), policy + "package_install.timeout", "timeout_ceiling"},
		{withPolicy("languages:\ntimeout: 1"), policy + "languages", "[]"},
		{withPolicy("languages: python"), policy + "languages", "[python]"},
		{withPolicy("languages:\n- python\n- ''"), "6: profiles.p.policy.languages[1]", "one name"},
		{withPolicy("languages: []\n'languages': [node]"), "5: profiles.p.policy.languages", "line 4"},
		{withPolicy("languages: !!null x"), "4: languages", "tags"},
		{withPolicy("timeout: 0"), policy + "timeout", "above zero"},
		{withPolicy("timeout: -1s"), policy + "timeout", "above zero"},
		{withPolicy("timeout: 7 days"), policy + "timeout", "72h"},
		{withPolicy("timeout: 99999999999"), policy + "timeout", "duration"},
		{withPolicy("pids: 1.5"), policy + "pids", "whole number"},
		{withPolicy("1: x"), policy + "1", "unknown key"},
		{withPolicy("<<: [{pids: 1}, 2]"), policy + "<<", "takes a mapping"},
		{withPolicy("pids: -1"), policy + "pids", "above zero"},
		{withPolicy("cpu: .inf"), policy + "cpu", "number"},
		{withPolicy("cpu: 0.000001"), policy + "cpu", "from 0.01"},
		{withPolicy("memory_mb: 17592186044416"), policy + "memory_mb", "from 1"},
		{withPolicy("strict:"), policy + "strict", "no value"},
		{withPolicy("fs_allow_write: ['']"), policy + "fs_allow_write[0]", "empty"},
		{withPolicy("fs_allow_read: [~/data]"), policy + "fs_allow_read[0]", "not expanded"},
		{withPolicy("network_allow: ['https://example.com']"), policy + "network_allow[0]", "no scheme"},
		{withPolicy("network_allow_private: [10.1.2.3/8]"), policy + "network_allow_private[0]", "first address"},
		{withPolicy("credentials: [{host: '*.example.com', header: A, value_env: B}]"), policy + "credentials[0].host", "wildcard"},
		{withPolicy("credentials: [{host: example.com, header: A}]"), policy + "credentials[0]", "value_file"},
	} {
		_, err := config.Parse(fileName, []byte(c.text))
		wantError(t, err, fileName+":"+c.where+": ", c.says)
	}
}

func TestParse_RefusesWhatWouldExhaustMemory(t *testing.T) {
	t.Parallel()
	bomb := "a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range []struct{ text, says string }{
		{strings.Repeat("#", 1<<20+1), "1 MiB"},
		{bomb, "aliases"},
		{"a: &a [*a]", "no anchor"},
		{"a: " + strings.Repeat("[", 10_000), "deeper"},
		{strings.Repeat("- ", 10_000), "deeper"},
		{strings.Repeat("k", 10_000) + ": [1]", "longer"},
		{"a: [" + strings.Repeat("1,", 60_000) + "]", "more than"},
	} {
		_, err := config.Parse(fileName, []byte(c.text))
		wantError(t, err, fileName, c.says)
	}
}

func TestErrorf_FallsBackToTheEnclosingKey(t *testing.T) {
	t.Parallel()
	c := parse(t, withProfile("scope: per_call"))
	wantError(t, c.Errorf([]string{"profiles", "p", "scope"}, "no %d", 1), fileName+":3: profiles.p.scope: no 1")
	wantError(t, c.Errorf([]string{"profiles", "p", "type"}, "no"), fileName+":2: profiles.p.type: no")
}
