package guard_test

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestConditions_CanSayNothingElseToPip(t *testing.T) {
	t.Parallel()
	profile := &wire.Profile{Capabilities: wire.Capabilities{Operations: wire.SandboxOps(), Ecosystems: []string{"python"}, Conditions: true}}
	profile.Policy.PackageInstall = &wire.InstallPolicy{Ecosystems: []string{"python"}}
	want := func(c wire.Condition, code wire.Code) {
		t.Helper()
		var got wire.Code
		if v := guard.Check(&wire.ExecutionRequest{Op: wire.OpInstall, Packages: []string{"a"}, Conditions: []wire.Condition{c}}, profile, guard.Chain{}); !v.Allowed {
			got = v.Refusal.Code
		}
		if got != code {
			t.Errorf("%q: code = %q, want %q", c, got, code)
		}
	}
	hash := "sha256:" + strings.Repeat("0", 64)
	good := wire.Condition{Marker: `(python_full_version == '3.9.*' and sys_platform in "linux darwin") or extra == ''`, Hashes: []string{hash}}
	want(good, "")
	for _, marker := range []string{
		"os_name == 'a'\nevil", "os_name == 'a' --index-url=x", "os_name == 'a --no-deps b'", "os_name == '${HOME}'",
		"os_name == 'a #'", `os_name == 'a' \`, "os_name == '\r'", "os_name", " ",
	} {
		want(wire.Condition{Marker: marker}, wire.CodeInvalidRequest)
	}
	for _, bad := range []string{"", hash + "\n", hash + " -e .", hash[:70], "md5:" + strings.Repeat("0", 32)} {
		want(wire.Condition{Hashes: []string{hash, bad}}, wire.CodeInvalidRequest)
	}
	profile.Capabilities.Conditions = false
	want(good, wire.CodeCapabilityUnsupported)
}
