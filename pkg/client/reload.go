package client

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/sandyard-project/sandyard/internal/common/statedir"
	"github.com/sandyard-project/sandyard/internal/fleet/creds"
	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// reloadEvery is how often the credentials file is read. Reading it sees every way of replacing it, on any file system.
	reloadEvery = 500 * time.Millisecond
	// redialEvery is how often a file is tried again that NATS has refused twice.
	redialEvery = 5 * time.Second
	// newFileTimeout is how long calls wait for a new file once NATS has shut the key out. NATS does not say if that was retired or revoked.
	newFileTimeout = 15 * time.Second
	// maxFormerKeys is how many rotations a retry of SetCredential outlasts.
	maxFormerKeys = 8
)

// A reloader moves an agent to the credentials that replace those in its file.
type reloader struct {
	path  string
	agent *queue.Agent
	log   zerolog.Logger

	inUse []byte
	// rejected is the last content that was not taken, with the number of tries and the time of the next.
	rejected []byte
	tries    int
	nextTry  time.Time

	mu sync.Mutex
	// fault says why the file is not in use, and shutOut since when NATS has refused the key that is.
	fault   error
	shutOut time.Time
	// former are the keys that were in use before, the latest first. They sign nothing.
	former []wire.PrivateKey
}

// newReloader returns nil for a pipe, which can be read only once.
func newReloader(path string, agent *queue.Agent, log zerolog.Logger) *reloader {
	path, err := filepath.Abs(path)
	if err != nil || checkRegular(path) != nil {
		return nil
	}
	return &reloader{path: path, agent: agent, log: log}
}

func checkRegular(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	return err
}

// run lasts until done is closed, and then closes the agent's connection.
func (r *reloader) run(done <-chan struct{}) {
	defer func() { r.agent.Conn().Close() }()
	tick := time.NewTicker(reloadEvery)
	defer tick.Stop()
	for {
		select {
		case <-done:
			return
		case <-tick.C:
		}
		if old := r.reload(); old != nil {
			select {
			case <-done:
			case <-time.After(queue.SwitchOverlap):
			}
			old.Close()
		}
	}
}

// reload returns the connection that it has replaced, if any.
func (r *reloader) reload() (old *queue.Conn) {
	data, err := r.read()
	switch {
	case err == nil && r.inUse != nil && bytes.Equal(data, r.inUse):
		r.tries = 0
		r.note(nil)
		return nil
	case !bytes.Equal(data, r.rejected):
		r.tries = 0
	case r.tries > 1 && time.Now().Before(r.nextTry):
		r.note(r.lastFault())
		return nil
	}
	if err == nil {
		old, err = r.take(data)
	}
	r.note(err)
	if err == nil {
		r.inUse, r.tries = data, 0
		return old
	}
	r.rejected, r.tries, r.nextTry = data, r.tries+1, time.Now().Add(redialEvery)
	if r.tries == 2 { // the first may have met a file that was being written
		r.log.Warn().Str("event", "credentials_rejected").Str("file", r.path).Err(err).Msg("the credentials file has changed and cannot be used, so the earlier credentials stay in use")
	}
	return nil
}

func (r *reloader) read() ([]byte, error) {
	if err := checkRegular(r.path); err != nil {
		return nil, err
	}
	return statedir.ReadSmall(r.path)
}

// take gives the old connection up only when NATS has accepted the new one.
func (r *reloader) take(data []byte) (old *queue.Conn, err error) {
	next, err := creds.Parse(r.path, data, wire.RoleAgent)
	if err != nil {
		return nil, err
	}
	now := r.agent.Conn().Credentials()
	switch {
	case bytes.Equal(next.JSON(), now.JSON()):
		return nil, nil
	case next.Trust.Root() != now.Trust.Root():
		return nil, errors.New("it is for another fleet")
	case next.Record.Tenant != now.Record.Tenant || next.Record.Name != now.Record.Name:
		return nil, fmt.Errorf("it is for the agent %s/%s, not %s/%s", next.Record.Tenant, next.Record.Name, now.Record.Tenant, now.Record.Name)
	}
	for _, sealed := range next.Revoked {
		now.Trust.Hear(sealed)
	}
	next.Trust = now.Trust // which has learnt of revocations
	conn, err := queue.Dial(queue.DialOptions{Credentials: next})
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	r.former = append([]wire.PrivateKey{now.Signer.Key}, r.former[:min(len(r.former), maxFormerKeys-1)]...)
	r.mu.Unlock()
	old = r.agent.Switch(conn)
	r.log.Info().Str("event", "credentials_reloaded").Str("file", r.path).Stringer("key", next.Record.Key).Msg("took the new credentials")
	return old, nil
}

// formerKeys returns none for a nil reloader. The caller must not change the slice.
func (r *reloader) formerKeys() []wire.PrivateKey {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.former
}

// note records the outcome of a look at the file.
func (r *reloader) note(fault error) {
	refused := r.agent.Conn().ShutOut() != nil
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
	switch {
	case !refused:
		r.shutOut = time.Time{}
	case r.shutOut.IsZero():
		r.shutOut = time.Now()
	}
}

func (r *reloader) lastFault() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fault
}

// giveUp returns nil while a new file may yet mend a connection that NATS has ended with some refusal. A nil reloader expects none.
func (r *reloader) giveUp(conn *queue.Conn, refusal error) error {
	if r == nil {
		return refusal
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	wait := newFileTimeout
	if conn.Credentials().Record.ExpiredAt(time.Now()) { // the file has been read since, and that is enough
		wait = 0
	}
	if r.shutOut.IsZero() || time.Since(r.shutOut) < wait || conn != r.agent.Conn() {
		return nil
	}
	why := *wire.AsError(refusal, wire.CodeUnauthenticated)
	if r.fault != nil {
		why.Message += fmt.Sprintf("; what is now in %s cannot be used (%v)", r.path, r.fault)
	}
	return &why
}
