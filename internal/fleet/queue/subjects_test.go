package queue

import (
	"regexp"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testproperty"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestSubject_IsOneScopesAlone(t *testing.T) {
	t.Parallel()
	testproperty.NamesScopesApart(t, `sy\.state\.acme\.ada\.\w+\.\w+`, func(scope wire.Digest) string {
		return Place{"acme", "ada", scope}.slotSubject(prefixState, SlotOfID("a.* >"))
	})
}

// FuzzParsePlace requires that a place has one subject, so that no two logs feed one session.
func FuzzParsePlace(f *testing.F) {
	scope := wire.IDDigest("").String()
	for _, seed := range []string{"acme.ada." + scope, "acme.*." + scope, "acme.ada.b." + scope, "acme.ada." + scope[2:], "acme.>"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, tokens string) {
		subject := join(prefixRequest, tokens)
		if place, ok := parsePlace(subject, prefixRequest); ok && (place.subject(prefixRequest) != subject || !plainSubject.MatchString(subject)) {
			t.Errorf("parsePlace(%q) = %+v, want it refused", subject, place)
		}
	})
}

var plainSubject = regexp.MustCompile(`^sy\.req(\.[\w-]+){3}$`)
