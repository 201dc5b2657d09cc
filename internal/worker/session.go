package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/sourcegraph/conc"
	"golang.org/x/time/rate"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A session serves one scope. One goroutine reads its log, so that a cancel is
// seen while a job runs; another, the runner, gives each ordered request its turn.
// Jobs that run aside have one each.
type session struct {
	*member
	log    zerolog.Logger
	owned  *queue.Session
	tenant *tenant

	// ctx ends, with the reason, when the worker lets go of the session.
	ctx   context.Context
	letGo context.CancelCauseFunc
	tasks conc.WaitGroup
	// stir wakes the runner: a ticket has arrived, or a task has ended.
	stir chan struct{}
	// skipped, the reader's own, says that an entry has been left for a successor.
	skipped bool
	// expiredAt, likewise, is when a request last expired with no owner.
	expiredAt  time.Time
	notingBusy atomic.Bool
	denials    *rate.Limiter

	mu       sync.Mutex
	closing  bool
	busy     int // tasks
	waiting  []*ticket
	open     map[queue.Slot]*ticket // waiting or running
	destroys []*ticket              // those of open
	asides   map[*ticket]struct{}   // likewise
	channels map[queue.Slot]*jobChannel
	// leaving says that it goes to a successor of at least this protocol, once no pin holds it.
	leaving         bool
	successor, pins int

	// desk guards the rest. The runner and each job hold it, except while they are away.
	desk      sync.Mutex
	serving   map[*ticket]struct{}
	overQuota int // of those, how many wait for their tenant's share
	idleSince time.Time
	sandbox   providers.Sandbox
	borrowed  bool // sandbox was attached as it was, and may have outdated settings
	gaveUp    bool // on stopping it, which a sweep will try again
	seat      *seat
	brokered  *egress.Scope
	egress    *providers.Egress
	disk      diskWatch
	ending    *time.Timer   // of the sandbox's lifetime
	lastUsed  wire.Instant  // by a job of this owner's
	notices   []wire.Notice // for the next job's result
	sinceSave int           // turns since the record was saved
	// Both are for a sandbox that has outlived a restore of NATS.
	generationBoost uint64
	renumberedBoot  string
}

// errReleased ends a session that is idle.
var errReleased = errors.New("the session was released")

// Serve implements queue.Handler.
func (m *member) Serve(ctx context.Context, owned *queue.Session) error {
	if !m.scopes.enter(ctx, owned.Place.Scope) { // a sweep may be removing what the scope left behind
		return nil
	}
	defer m.scopes.leave(owned.Place.Scope)
	s := &session{
		member: m, owned: owned, tenant: m.tenantOf(owned.Tenancy), log: m.log.With().Stringer("scope", owned.Place.Scope).Logger(),
		stir: make(chan struct{}, 1), denials: rate.NewLimiter(rate.Every(denialEvery), denialBurst),
		open: map[queue.Slot]*ticket{}, channels: map[queue.Slot]*jobChannel{},
		asides: map[*ticket]struct{}{}, serving: map[*ticket]struct{}{}, idleSince: time.Now(),
	}
	s.ctx, s.letGo = context.WithCancelCause(ctx)
	defer m.enrol(s)()
	defer s.close()
	s.desk.Lock()
	defer s.desk.Unlock()
	if sandbox := owned.Record().Sandbox; sandbox != nil {
		s.disk.over.Store(sandbox.OverDisk)
	}

	// The whole backlog is read first, so that its cancels count before anything runs.
	if err := errors.Join(owned.OnOpen(s.openLink), owned.Backlog(s.ctx, s.receive)); err != nil {
		s.letGo(err)
	} else {
		s.watchTenure()
		s.tasks.Go(func() { s.letGo(contain(s.log, func() error { return owned.Follow(s.ctx, s.receive) })) })
		s.letGo(s.takeTurns(s.ctx))
	}
	if err := context.Cause(s.ctx); !errors.Is(err, errReleased) {
		return err
	}
	return nil
}

// close lets go of everything, and destroys nothing.
func (s *session) close() {
	s.letGo(nil)
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	s.tasks.Wait()
	s.unwatchTenure()
	for _, t := range s.open {
		t.unwatch()
		s.tenant.stopWaiting(t)
	}
	s.disconnect()
	s.leaveSeat()
	if s.brokered != nil {
		s.brokered.Close()
	}
}

// spawn runs a task that keeps the session from being released. If it fails,
// the worker lets go of the session.
func (s *session) spawn(task func(ctx context.Context) error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return false
	}
	s.busy++
	s.tasks.Go(func() {
		if err := contain(s.log, func() error { return task(s.ctx) }); err != nil {
			s.letGo(err)
		}
		s.mu.Lock()
		s.busy--
		s.mu.Unlock()
		s.wakeRunner()
	})
	return true
}

// away lets the session's other jobs go on during a wait. Anything under the desk may have changed after it.
func (s *session) away(wait func()) {
	s.desk.Unlock()
	defer s.desk.Lock()
	wait()
}

func (s *session) wakeRunner() { nudge(s.stir) }
