package egress

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/worker/egress/address"
	"github.com/sandyard-project/sandyard/internal/worker/egress/mask"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// FromSession is the From of a credential whose value each session sets for itself.
const FromSession = "session"

// checkHeldEvery is how long a request that has begun can outlast its session's credential.
const checkHeldEvery = 250 * time.Millisecond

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

// sendWhileHeld breaks the exchange off when one of the session's credentials that it carries has ended. A new value does not end it.
func (s *Scope) sendWhileHeld(r *http.Request, host address.Host, carried []Credential, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	ended := deny(host, ruleCredentials, "the request was broken off, since the session's credential for it has ended or was removed").
		withRetry("once it has been set again")
	ctx, stop := context.WithCancelCause(r.Context())
	go func() {
		ticker := time.NewTicker(checkHeldEvery)
		defer ticker.Stop()
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-ticker.C:
				for _, c := range carried {
					if !s.SessionCredentials.Holds(c.Name, c.Host) {
						stop(ended)
					}
				}
			}
		}
	}()
	hasEnded := func() bool { return context.Cause(ctx) == error(ended) } //nolint:errorlint // a cause is not wrapped
	reply, err := send(r.WithContext(ctx))
	if err != nil {
		stop(nil)
		if hasEnded() {
			return nil, ended
		}
		return nil, err
	}
	record := sync.OnceFunc(func() { s.record(permit{}, ended, traffic{}) })
	reply.Body = &watchedBody{ReadCloser: reply.Body, closed: func() { stop(nil) }, ending: func(err error) error {
		if !hasEnded() {
			return err
		}
		record()
		return ended // also for io.EOF: an origin that sees the connection close may end its reply as if it were whole
	}}
	return reply, nil
}

// A watchedBody lets ending replace the error of its last read, and tells of its close.
type watchedBody struct {
	io.ReadCloser
	ending func(error) error
	closed func()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		err = b.ending(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.closed()
	return b.ReadCloser.Close()
}
