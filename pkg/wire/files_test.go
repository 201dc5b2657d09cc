package wire_test

import (
	"strings"
	"testing"
	"unicode/utf8"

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

func FuzzEscapeName(f *testing.F) {
	for _, seed := range []string{"caf\xe9", "é\xff\xfe", `\xc3\xa9`, `a\x2fb\x`, `\xE9`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		text := wire.EscapeName(name)
		back := wire.UnescapeName(text)
		if !utf8.ValidString(text) || wire.EscapeName(back) != text || back != name && !strings.Contains(name, `\x`) {
			t.Errorf("%q is spelled %q, which is read as %q", name, text, back)
		}
	})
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
