package egress_test

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
)

func TestUnusedCredentials_NamesEachThatCanNeverApply(t *testing.T) {
	t.Parallel()
	key := func(host string, paths ...string) egress.Credential {
		return egress.Credential{Host: host, Header: "X-Key", ValueEnv: "KEY", Paths: paths}
	}
	for _, c := range []struct {
		allowed     string
		credentials []egress.Credential
		want        string
	}{
		{"api.test", []egress.Credential{key("API.test:443"), key("api.test", "/v1")}, ""},
		{"*.test:8443", []egress.Credential{key("api.test:8443")}, ""},
		{"api.test:8443", []egress.Credential{key("api.test")}, "it is for port 443, and network_allow has only api.test:8443; give both the same port"},
		{"*.test", []egress.Credential{key("api.test:8443")}, "it is for port 8443, and network_allow has only api.test:443; give both the same port"},
		{"other.test", []egress.Credential{key("api.test")}, "network_allow does not cover api.test:443"},
		{"api.test", []egress.Credential{key("api.test", []string{}...)}, "its list of paths is empty; leave paths out to cover all"},
		{"api.test", []egress.Credential{key("api.test", "/v1"), key("api.test", "/v1")}, "another entry sets the same header on all of its paths"},
	} {
		cfg := allow(c.allowed)
		cfg.Secret, cfg.Credentials = fleetSecret, c.credentials
		if c.want != "" {
			c.want = "the credential for " + c.credentials[0].Host + " (X-Key) can never apply: " + c.want
		}
		if got := strings.Join(must(egress.New(cfg)).UnusedCredentials(), "\n"); got != c.want {
			t.Errorf("with %s allowed, got %q, want %q", c.allowed, got, c.want)
		}
	}
}
