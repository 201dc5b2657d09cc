package guard_test

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestCheck_JudgesAnImageByItsNormalisedReference(t *testing.T) {
	t.Parallel()
	const denied, invalid = wire.CodePermissionDenied, wire.CodeInvalidRequest
	digest := "@sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct {
		pattern, image string
		want           wire.Code
	}{
		{"*", "python", ""},
		{"*", "localhost:5000/a/b" + digest, ""},
		{"python:*", "docker.io/library/python:3.13", ""},
		{"python:*", "index.docker.io/python", ""},
		{"python:*", "example.com/python:3.13", denied},
		{"python", "python" + digest, ""},
		{"python", "python2", denied},
		{"python:3.13", "python", denied},
		{"python:3.13*", "python:3.13" + digest, denied},
		{"python" + digest, "python:any" + digest, ""},
		{"docker.io/*", "team/tool", ""},
		{"docker.io/library/*", "team/tool", denied},
		{"team/*", "team/tool", ""},
		{"example.com/tasks/*", "example.com/tasks/a/b:v1", ""},
		{"example.com/tasks/*", "example.com/tasks-private/a", denied},
		{"example.com/tasks/*", "example.com:444/tasks/a", denied},
		{"example.com/tasks/*", "example.com.test/tasks/a", denied},
		{"example.com/tasks/*", "example.com/tasks/../private", invalid},
		{"example.com/*-public", "example.com/private:x-public", denied},
		{"*.example.com/*", "eu.example.com/a", ""},
		{"*.example.com/*", "elsewhere.test/eu.example.com/a", denied},
		{"localhost:5000/*", "localhost:5000/a", ""},
		{"localhost:5000/*", "localhost:50001/a", denied},
		{"127.0.0.1:*/*", "127.0.0.1:5000/a", ""},
		{"*", "https://example.com/a", invalid},
		{"*", "a b", invalid},
		{"*", "a@sha256:12", invalid},
	} {
		if err := guard.CheckImagePattern(c.pattern); err != nil {
			t.Errorf("the pattern %q: %v", c.pattern, err)
		}
		profile := &wire.Profile{Images: []string{c.pattern}, Capabilities: wire.Capabilities{Operations: wire.SandboxOps(), Images: true}}
		if got := refusalOfRun(wire.ExecutionRequest{Image: c.image}, profile); got != c.want {
			t.Errorf("%q under %q gives %q, want %q", c.image, c.pattern, got, c.want)
		}
	}
}

func refusalOfRun(r wire.ExecutionRequest, profile *wire.Profile) wire.Code {
	r.Op, r.Command = wire.OpRun, "true"
	if verdict := guard.Check(&r, profile, guard.Chain{}); !verdict.Allowed {
		return verdict.Refusal.Code
	}
	return ""
}

func TestCheck_AnImageAndAUserNeedThePolicyAndTheProvider(t *testing.T) {
	t.Parallel()
	plain := wire.Capabilities{Operations: wire.SandboxOps()}
	able := wire.Capabilities{Operations: wire.SandboxOps(), Images: true}
	for name, c := range map[string]struct {
		request wire.ExecutionRequest
		profile wire.Profile
		want    wire.Code
	}{
		"no images":         {wire.ExecutionRequest{Image: "a"}, wire.Profile{Capabilities: able}, wire.CodePermissionDenied},
		"no pulls":          {wire.ExecutionRequest{Image: "a"}, wire.Profile{Images: []string{"*"}, Capabilities: plain}, wire.CodeCapabilityUnsupported},
		"no users":          {wire.ExecutionRequest{As: "agent"}, wire.Profile{Capabilities: plain}, wire.CodeCapabilityUnsupported},
		"root, read-only":   {wire.ExecutionRequest{As: "root"}, wire.Profile{Capabilities: able}, wire.CodePermissionDenied},
		"agent, read-only":  {wire.ExecutionRequest{As: "agent"}, wire.Profile{Capabilities: able}, ""},
		"root, if writable": {wire.ExecutionRequest{As: "root"}, wire.Profile{WritableRoot: true, Capabilities: able}, ""},
	} {
		if got := refusalOfRun(c.request, &c.profile); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if got := c.request.Protocol(); got != wire.Protocol9 {
			t.Errorf("%s: the protocol is %d, want 9", name, got)
		}
	}
}

func TestCheckImagePattern_RefusesOneThatMatchesNothing(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"", "https://example.com/*", "example.com/", "Python", "a, b", "python:3@sha256:*"} {
		if guard.CheckImagePattern(pattern) == nil {
			t.Errorf("%q was accepted", pattern)
		}
	}
}
