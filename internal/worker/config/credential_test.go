package config_test

import (
	"strings"
	"testing"

	"github.com/sandyard-project/sandyard/internal/worker/config"
)

func TestParse_ChecksASessionsCredential(t *testing.T) {
	t.Parallel()
	profile := func(scope, keys string) string {
		return "profiles: {default: {scope: " + scope + ", policy: {credentials: [{host: a.test, header: X-Key, " + keys + "}]}}}"
	}
	sound := parse(t, profile("per_session", "name: api, from: session"))
	if again := parse(t, string(sound.YAML())).Profiles["default"].Policy.Credentials[0]; again.Name != "api" || again.From != "session" {
		t.Errorf("printed and read again, it is %+v", again)
	}
	for text, want := range map[string]string{
		profile("per_session", "from: session"):                                    "needs a name",
		profile("per_session", "name: API, from: session"):                         "lower-case",
		profile("per_session", "name: api, from: user"):                            "can only be session",
		profile("per_session", "name: api, from: session, value_env: A"):           "no value_file or value_env",
		profile("per_session", "name: api, value_env: A"):                          "only a credential with from: session",
		profile("per_call", "name: api, from: session"):                            "needs scope: per_session",
		profile("per_runtime", "name: api, from: session"):                         "needs scope: per_session",
		"extensions: {secrets: {a: {host: a.test, header: X-Key, from: session}}}": "cannot come from a session",
	} {
		if _, err := config.Parse("config.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", text, err, want)
		}
	}
}
