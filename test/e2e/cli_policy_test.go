package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

const policies = `
profiles:
  default: {}
  commands: {policy: {languages: []}}
  picky:
    policy: {package_install: {ecosystems: [python, cargo], allow: [good-*], deny: [good-secret]}}
    local: {package_installers: {python: ["false"]}}
`

func TestADenial_IsAuditedOnceWhereItWasDecided(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, policies)
	for _, c := range []struct {
		profile string
		args    []string
	}{
		{"commands", []string{"code", "print('secret')"}},
		{"default", []string{"install", "secret"}},
		{"picky", []string{"install", "-e", "node", "secret"}},
		{"picky", []string{"install", "good-one", "secret"}},
		{"picky", []string{"install", "--dry-run", "Good_Secret==1"}},
	} {
		sh := shell{t, f, []string{"--profile", c.profile, "--session", "secret session"}}
		sh.wantRefusal(wire.CodePermissionDenied, c.args[0], c.args[1:]...)
		o := sh.submit(c.args[0], c.args[1:]...).WantInStderr(
			`"operation":"`+c.args[0], `"profile":"`+c.profile, `"agent":"local"`, `"session_digest":"`+wire.SessionDigest("secret session"))
		if strings.Count(o.Stderr, `"event":"denied"`) != 1 || strings.Contains(strings.ToLower(o.Stderr), "secret") {
			t.Errorf("%v\nwant one audit record, with no code, spec or session name", o)
		}
	}
	wantEqual(t, "the worker's audit records", f.Log(t, "denied"), nil)
	wantEqual(t, "the sessions", sessionsOf(t, f), nil)
}

func TestOtherRefusals_AreNotAudited(t *testing.T) {
	t.Parallel()
	f := startedFleet(t, policies)
	sh := newShell(t, f).with("--profile", "picky")
	for _, c := range []struct {
		code wire.Code
		args []string
	}{
		{wire.CodeCapabilityUnsupported, []string{"code", "-l", "cobol", "secret"}},
		{wire.CodeCapabilityUnsupported, []string{"install", "-e", "cargo", "good-one"}},
		{wire.CodeInvalidRequest, []string{"install", "--", "good-one", "--secret"}},
		{wire.CodeInvalidRequest, []string{"install", "good-one@file:secret"}},
		{wire.CodeTooLarge, append([]string{"install"}, strings.Fields(strings.Repeat("good-one ", 257))...)},
	} {
		sh.wantRefusal(c.code, c.args[0], c.args[1:]...)
		if o := sh.submit(c.args[0], c.args[1:]...); strings.Contains(o.Stderr, "denied") || strings.Contains(o.Stderr, "secret") {
			t.Errorf("%v\nwant no audit record, and no code or spec", o)
		}
	}
	wantEqual(t, "the worker's audit records", f.Log(t, "denied"), nil)
}

func TestADryRun_GivesTheVerdictAndMakesNoSandbox(t *testing.T) {
	t.Parallel()
	f := newFleet(t, policies)
	f.Submit(t, "install", "--profile", "picky", "--dry-run", "--", "good-one>=1,<2").Want(0, "allowed\n")
	wantEqual(t, "the sessions", sessionsOf(t, f), nil)
}

func TestStartUpWarnings_ComeOnceEach(t *testing.T) {
	t.Parallel()
	f := newFleet(t, `
profiles:
  default:
    scope: per_runtime
    policy: {languages: [python, ruby], package_install: {ecosystems: [python, cargo]}}
    local: {language_runtimes: {python: [python3]}, package_installers: {python: [pip, install]}}
  lax: {type: subprocess, policy: {memory_mb: 128, strict: false}}
  open: {policy: {network_egress: allow, network_allow: [example.com]}}
`)
	for _, profile := range []string{"default", "lax", "default", "lax"} {
		f.Submit(t, "run", "--profile", profile, "true").WantStatus(0)
	}
	warnings := []string{"per_runtime", "network_egress is deny", "language ruby", "ecosystem cargo", "no isolation", "cannot enforce memory_mb", "restricts nothing"}
	logged := f.Log(t, "config_warning")
	wantEqual(t, "the number of warnings", len(logged), len(warnings))
	printed := f.Worker(t, "check").WantStatus(0).Stderr
	for _, warning := range warnings {
		wantEqual(t, "the records of "+warning, strings.Count(fmt.Sprint(logged), warning), 1)
		wantEqual(t, "check's lines of "+warning, strings.Count(printed, warning), 1)
	}
}
