package wire_test

import (
	"testing"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestAbsolutePath(t *testing.T) {
	t.Parallel()
	for p, want := range map[string]string{"": "", "a/../b": "/workspace/b", "../tmp": "/tmp", "/tmp/": "/tmp", "~": "/home", "~/a": "/home/a", "~a": "/workspace/~a"} {
		if got := wire.AbsolutePath(p, "/home"); got != want {
			t.Errorf("AbsolutePath(%q) = %q, want %q", p, got, want)
		}
	}
}

func TestValidate_APathOutsideTheWorkspaceNeedsAnywhere(t *testing.T) {
	t.Parallel()
	r := wire.ExecutionRequest{Op: wire.OpMove, Profile: "p", Session: "s", Path: "a", To: "/tmp/a"}
	if err := r.Validate(); wire.CodeOf(err) != wire.CodeInvalidRequest {
		t.Errorf("Validate = %v, want invalid_request", err)
	}
	r.Anywhere = true
	if err := r.Validate(); err != nil || r.Protocol() != wire.Protocol7 {
		t.Errorf("with Anywhere, Validate = %v and Protocol = %d; want nil and 7", err, r.Protocol())
	}
}
