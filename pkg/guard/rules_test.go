package guard_test

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func TestNameRule_NamesTheRuleThatRefuses(t *testing.T) {
	t.Parallel()
	permits := guard.NameRule(&wire.InstallPolicy{Allow: []string{"good*", "@types/*"}, Deny: []string{"other", "good-not"}})
	for _, tc := range []struct{ ecosystem, name, want string }{
		{"python", "Good_Thing", ""},
		{"python", "GOOD.not", "package_install.deny[1]"},
		{"python", "bad", "package_install.allow"},
		{"node", "@types/node", ""},
		{"node", "Good", "package_install.allow"},
		{"node", "good-NOT", "package_install.deny[1]"},
		{"ruby", "good", "no built-in rule"},
	} {
		err := permits(tc.ecosystem, tc.name)
		if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s %s: error = %v, want %q", tc.ecosystem, tc.name, err, tc.want)
		}
	}
	if err := guard.NameRule(nil)("python", "any"); err != nil {
		t.Errorf("with no policy: error = %v, want none", err)
	}
}
