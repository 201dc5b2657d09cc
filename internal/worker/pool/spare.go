package pool

import (
	"context"
	"errors"

	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Spare is a running sandbox that is on its way to a session.
type Spare struct {
	Alias    wire.Digest
	pool     *Pool
	provider providers.Provider
	sandbox  providers.Sandbox // open, so that its guest stays
}

// MarkUsed must follow the write of the record that names the spare, and come before any job runs there.
func (s *Spare) MarkUsed() error { return s.pool.RemoveNote(s.Alias) }

// Destroy removes a spare that no record can name, even if ctx has ended. It does nothing to a nil one.
func (s *Spare) Destroy(ctx context.Context) {
	if s == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), CleanupTimeout)
	defer cancel()
	err := event.Contain(s.pool.log, func() error {
		listings, err := s.provider.List(ctx)
		for _, listing := range listings {
			if listing.Scope == s.Alias {
				err = errors.Join(err, s.provider.Destroy(ctx, listing.Handle))
			}
		}
		return err
	})
	if err == nil {
		err = s.pool.RemoveNote(s.Alias)
	}
	if err != nil {
		s.pool.log.Warn().Err(err).Msg("could not destroy an unused sandbox; a sweep will try again")
	}
}

// Release must end each Take. If the spare was neither marked used nor destroyed, the next sweep sees to it.
func (s *Spare) Release() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	delete(s.pool.held, s.Alias)
}
