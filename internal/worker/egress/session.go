package egress

import (
	"fmt"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// FromSession is the From of a credential whose value each session sets for itself.
const FromSession = "session"

// SessionCredentials are those that one session holds now. A host is spelt as in Credential.Host.
type SessionCredentials interface {
	// Value returns the secret. An error says why there is none, in words that follow the credential's name in a notice.
	Value(name, host string) (string, error)
	// Holds is cheaper, and reports whether the credential is still set and has time left.
	Holds(name, host string) bool
}

// readFromSession lets a request go without a secret that the session lacks, and tells the running jobs why.
func (s *Scope) readFromSession(host address.Host, c Credential, wanted bool) (secret mask.Secret, usable bool, err error) {
	value, missing := s.SessionCredentials.Value(c.Name, c.Host)
	if missing != nil && wanted {
		s.jobs.notifyRunning(wire.Notice{Code: wire.NoticeCredentialMissing, Message: fmt.Sprintf(
			"A request to %s went with no credential, since the session's credential %q %v. Trying again can help once it has been set.", host, c.Name, missing)})
	}
	return c.secretOf(value), missing == nil, nil
}
