package config

import (
	"strings"

	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (l *loader) credential(key keyPath, c *egress.Credential) {
	if strings.Contains(c.Host, "*") {
		l.fail(key.child("host"), "a wildcard would send the secret to every host that it matches; write one exact host")
	}
	c.Host = l.host(key.child("host"), c.Host)
	switch {
	case (c.Header == "") == (c.BasicUser == ""):
		l.fail(key, "needs either header or basic_user")
	case c.From != "":
		l.sessionCredential(key, c)
	case (c.ValueFile == "") == (c.ValueEnv == ""):
		l.fail(key, "needs either value_file or value_env, or from: session")
	case c.Name != "":
		l.fail(key.child("name"), "only a credential with from: session has a name")
	}
	if c.Paths != nil && len(c.Paths) == 0 {
		l.fail(key.child("paths"), "is empty; list some, or remove the key to mean every path")
	}
	l.optionalPath(key.child("value_file"), &c.ValueFile)
	for i, prefix := range c.Paths {
		if !strings.HasPrefix(prefix, "/") {
			l.fail(key.child("paths").item(i), "must start with /")
		}
	}
}

func (l *loader) sessionCredential(key keyPath, c *egress.Credential) {
	switch err := wire.ValidateCredentialName(c.Name); {
	case c.From != egress.FromSession:
		l.fail(key.child("from"), "can only be session; for a secret on the worker, write value_file or value_env instead")
	case c.ValueFile != "" || c.ValueEnv != "":
		l.fail(key, "takes its value from the session, so it has no value_file or value_env")
	case c.Name == "":
		l.fail(key, "needs a name, by which a session sets it")
	case err != nil:
		l.fail(key.child("name"), "%s", wire.AsError(err, "").Message)
	}
}

// checkSessionCredentials refuses a credential of a session in a profile whose sandboxes are not one session's.
func (l *loader) checkSessionCredentials(key keyPath, p *Profile) {
	for i, c := range p.Policy.Credentials {
		if c.From != "" && p.Scope != wire.PerSession {
			l.fail(key.child("policy", "credentials").item(i), "from: session needs scope: per_session; under %s no sandbox belongs to one session", p.Scope)
		}
	}
}
