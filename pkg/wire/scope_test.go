package wire_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

var scopeModes = []wire.ScopeMode{wire.PerCall, wire.PerSession, wire.PerRuntime}

func TestScope_IsSharedOnlyWhereTheModeSaysSo(t *testing.T) {
	t.Parallel()
	testproperty.Check(t, func(t *rapid.T) {
		// Every address is one text cut in different places, which is what
		// joining fields without their lengths would confuse.
		text := rapid.StringMatching(`[a\x00\x01./]{1,4}`).Draw(t, "text")
		type sandbox struct {
			address wire.Address
			mode    wire.ScopeMode
		}
		owners, scopes := map[wire.Digest]sandbox{}, map[sandbox]wire.Digest{}
		for range 30 {
			rest := text
			cut := func() (part string) {
				n := rapid.IntRange(0, len(rest)).Draw(t, "cut")
				part, rest = rest[:n], rest[n:]
				return part
			}
			a := wire.Address{Tenant: cut(), Agent: cut(), User: cut(), Profile: cut(), Session: cut(), ID: cut()}
			for _, mode := range scopeModes {
				scope, s := a.Scope(mode), sandbox{a, mode}
				if mode != wire.PerCall {
					s.address.ID = ""
				}
				if mode != wire.PerSession {
					s.address.Session = ""
				}
				if other, seen := owners[scope]; seen && other != s {
					t.Fatalf("%q and %q share a scope, want two", s, other)
				}
				if want, seen := scopes[s]; seen && scope != want {
					t.Fatalf("the scope of %q = %s, want %s", s, scope, want)
				}
				if got, ok := a.ModeOf(scope); !ok || got != mode {
					t.Fatalf("ModeOf = %q, %v; want %q", got, ok, mode)
				}
				owners[scope], scopes[s] = s, scope
			}
		}
	})
}

func TestHeading_AddressesACancelToItsTarget(t *testing.T) {
	t.Parallel()
	got := wire.Heading{Op: wire.OpCancel, Profile: "p", Session: "s", User: "u", Target: "job"}.Address(&agentRecord, "cancel-1")
	if want := (wire.Address{Tenant: "acme", Agent: "coder", User: "u", Profile: "p", Session: "s", ID: "job"}); got != want {
		t.Errorf("Address = %+v, want %+v", got, want)
	}
}
