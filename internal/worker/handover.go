package worker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// readerPatience is how long a hand-over waits for the readers of a finished job, whose output only this worker has.
const readerPatience = 5 * time.Second

// Leave implements queue.Handler.
func (m *member) Leave() {
	m.log.Info().Str("event", "hand_over").Msg("handing the sessions over, once the jobs that no successor could collect have ended")
	m.mu.Lock()
	m.leaving = true
	m.mu.Unlock()
	for _, s := range m.served() {
		s.handOver(0)
	}
}

// shed gives away the sessions that another worker can serve. The others stay until the worker leaves.
func (m *member) shed() {
	for _, s := range m.served() {
		if sandbox := s.owned.Record().Sandbox; sandbox != nil && s.owned.CanMove(sandbox.Profile, wire.Protocol1) {
			s.handOver(0)
		}
	}
}

func (m *member) served() []*session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.sessions))
}

// enrol lists a session until the function that it returns is called.
func (m *member) enrol(s *session) (strike func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sessions[s] = struct{}{}; m.leaving {
		s.handOver(0)
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.sessions, s)
	}
}

// outgrown reports whether a request is too new for this worker, and the session can move to one that serves it.
func (s *session) outgrown(t *ticket) bool {
	return t.id != "" && t.envelope.Protocol > s.advert.Protocol && s.owned.CanMove(t.heading.Profile, t.envelope.Protocol)
}

// handOver lets go of the session as soon as nothing pins it. A job that is
// running is left to its guest, for a successor of at least this protocol.
func (s *session) handOver(protocol int) {
	s.whenUnpinned(func() { s.leaving, s.successor = true, max(s.successor, protocol) })
}

func (s *session) whenUnpinned(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change(); s.leaving && s.pins == 0 {
		s.letGo(&queue.HandOver{Protocol: s.successor})
	}
}

// pin holds a hand-over back until unpin is first called, and reports whether one is wanted already.
func (s *session) pin() (unpin func(), leaving bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pins++
	return sync.OnceFunc(func() { s.whenUnpinned(func() { s.pins-- }) }), s.leaving
}

// pinIfNeeded keeps the session here for a job that a successor could not
// collect whole. If the session is about to go, the job is left for the successor.
func (j *job) pinIfNeeded(ctx context.Context) error {
	needsUs := j.heading.Op == wire.OpGet || j.heading.Op == wire.OpPromote || j.heading.Op == wire.OpInvoke
	if j.unpin != nil || j.profile.public.Capabilities.Collects && !needsUs {
		return nil
	}
	unpin, leaving := j.session.pin()
	if !leaving {
		j.unpin = unpin
		return nil
	}
	unpin()
	return j.session.awaitEither(ctx, nil, nil)
}

// pinForReaders keeps the session here for a while, or until the channel has no reader.
func (c *jobChannel) pinForReaders() {
	unpin, _ := c.session.pin()
	patient, cancel := context.WithTimeout(c.ctx, readerPatience)
	context.AfterFunc(patient, func() {
		cancel()
		unpin()
	})
}
