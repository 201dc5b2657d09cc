// Package session serves the log of one session. A reader admits each entry and schedules it, a runner
// gives each request its turn, and the claim loop takes it to its result. claim.go is the place to start.
package session

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/capacity"
	"github.com/sandyard-project/sandyard/internal/worker/egress"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/jobio"
	"github.com/sandyard-project/sandyard/internal/worker/profile"
	"github.com/sandyard-project/sandyard/internal/worker/report"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Each session has an allowance of audited denials by the broker, so that one loop hides no other's.
const denialBurst, denialEvery = 100, 10 * time.Second

// A Log is a session's place in the queue, for as long as this worker owns it. A *queue.Session is one.
type Log interface {
	job.Log
	Backlog(ctx context.Context, visit func(*queue.Entry) error) error
	Follow(ctx context.Context, visit func(*queue.Entry) error) error
	Reread(ctx context.Context, seq uint64) (*queue.Entry, error)
	AskNetwork(seq uint64, hosts *wire.Digest)
	Hold(seq uint64) (release func())
	Settle(seq uint64)
	Settled() bool
	Release(ctx context.Context) error
	CanMove(profile string, protocol int) bool
	OnOpen(handle func(message []byte) bool) error
	Pipe(share [32]byte) (*queue.Pipe, error)
}

// Options say which session to serve.
type Options struct {
	Place      queue.Place
	Generation uint64
	Log        Log
	Tenant     *capacity.Tenant
}

// A Session serves one scope.
type Session struct {
	log        Log
	shared     *job.Session
	tasks      *event.Tasks
	reader     *reader
	runner     *runner
	handOver   *handOver
	mover      *mover
	savingBusy atomic.Bool
}

// New connects the parts of a session, which must then be served. The worker lets go of it when ctx ends.
func New(ctx context.Context, services *job.Services, o Options) *Session {
	logger := services.Reporter.Log.With().Stringer("scope", o.Place.Scope).Logger()
	tasks := event.NewTasks(ctx, logger)
	s := &Session{log: o.Log, tasks: tasks, handOver: &handOver{letGo: tasks.Cancel}}
	credentials := sandbox.Credentials{Place: o.Place, Records: o.Log}
	if services.Admitter.Protocol >= wire.Protocol8 {
		credentials.Keys = services.Host.Profiles.OpeningKeys()
	}
	egress := egressOf(o, credentials, services.Reporter.Auditor, logger)
	s.shared = &job.Session{
		Log: o.Log, Logger: logger, Schedule: schedule.New(s.saveBusy), Notices: &sandbox.Notices{Records: o.Log}, Egress: egress, Pin: s.handOver.pin,
		Credentials: credentials,
		Sandbox:     sandbox.NewOwner(tasks.Context(), services.Host, sandbox.Session{Place: o.Place, Generation: o.Generation, Records: o.Log, Log: logger, Egress: egress}),
		Channels: &jobio.Channels{
			Place: o.Place, Budget: services.Output, Keys: services.Admitter.Keys, Signer: services.Reporter.Signer, Tasks: tasks, Pipe: o.Log.Pipe, Pin: s.handOver.pin,
		},
	}
	s.runner = &runner{
		services: services, shared: s.shared, log: o.Log, generation: o.Generation, tasks: tasks, begun: event.NewLatch(),
		turn: semaphore.NewWeighted(1), executing: semaphore.NewWeighted(allRequests), halted: event.NewLatch(),
	}
	s.mover = &mover{shared: s.shared, runner: s.runner, handOver: s.handOver}
	s.reader = &reader{services: services, shared: s.shared, log: o.Log, tenant: o.Tenant, runner: s.runner, handOver: s.handOver}
	return s
}

// egressOf describes a session to the broker of any profile.
func egressOf(o Options, credentials sandbox.Credentials, auditor *report.Auditor, logger zerolog.Logger) func(*profile.Profile) egress.ScopeOptions {
	denials := rate.NewLimiter(rate.Every(denialEvery), denialBurst)
	return func(p *profile.Profile) egress.ScopeOptions {
		return egress.ScopeOptions{
			Digest: o.Place.Scope, Log: logger.With().Str("tenant", o.Place.Tenant).Str("agent", o.Place.Agent).Str("profile", p.Config.Name).Logger(),
			Narrowed: func() ([]string, bool) {
				terms := cmp.Or(sandbox.TenureOf(o.Log.Record()), &wire.Tenure{}).Terms
				return terms.Hosts, terms.Narrowed
			},
			LacksAuthority:     func() bool { return o.Log.Record().Sandbox.LacksAuthority() },
			SessionCredentials: credentials,
			OnDenial: func(why string) {
				if denials.Allow() {
					auditor.EgressDenied(o.Place, p.Config.Name, why)
				}
			},
		}
	}
}

// Serve returns nil once it has released a session that is idle, and otherwise why it let go. It destroys nothing on its way out.
func (s *Session) Serve() (err error) {
	ctx := s.tasks.Context()
	var loops sync.WaitGroup
	defer func() {
		s.tasks.Close()
		loops.Wait()
		for _, e := range s.shared.Schedule.Open() { // the log keeps them for the next owner
			s.shared.Schedule.Settle(e)
		}
		s.shared.Sandbox.Close()
	}()
	receive := func(e *queue.Entry) error { return s.reader.receive(ctx, e) }
	err = errors.Join(s.log.OnOpen(s.shared.Channels.Accept), s.log.Backlog(ctx, receive))
	if err == nil {
		s.runner.begun.Set()
		loops.Go(func() {
			s.tasks.Cancel(event.Contain(s.shared.Logger, func() error { return s.log.Follow(ctx, receive) }))
		})
		loops.Go(func() { s.runner.takeTurns(ctx) })
		err = s.shared.Sandbox.Maintain(ctx, s.closeIfIdle)
	}
	if err == nil {
		err = s.log.Release(ctx)
	}
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(ctx), err)
}

// closeIfIdle reports whether the session can be released. If so, no request of it will be served from now on.
func (s *Session) closeIfIdle() bool {
	return s.tasks.CloseIfIdle(func() bool {
		state, _ := s.shared.Sandbox.State()
		return state.Asleep() && s.log.Settled() && s.shared.Channels.Empty()
	})
}

// Demand returns how much the session takes, or is about to, of worker.concurrency and of worker.max_sandboxes.
// One that has yet to read its log, or is nil, is taken to have a job.
func (s *Session) Demand() (jobs, sandboxes int) {
	if s == nil || !s.runner.begun.IsSet() {
		return 1, 1
	}
	jobs, open := s.shared.Schedule.Demand()
	overQuota := s.shared.Sandbox.Yielding()
	if open && (overQuota == 0 || jobs > overQuota) {
		sandboxes = 1
	}
	return max(jobs-overQuota, 0), sandboxes
}

// HandOver lets go of the session as soon as no job needs this worker. One that is running is left to its guest.
func (s *Session) HandOver() { s.handOver.request(0) }

// Move moves the session to another node after its running job, or records why it stays. It does not block: the channel is closed at the end.
func (s *Session) Move(order MoveOrder) (ended <-chan struct{}) { return s.mover.start(order) }

// saveBusy lets a dispatcher, or the next owner, count default deadlines as this one does.
func (s *Session) saveBusy() {
	if time.Since(s.log.Record().Busy.Time()) < schedule.BusyEvery/2 || s.savingBusy.Swap(true) {
		return
	}
	s.tasks.Go(func(ctx context.Context) error {
		defer s.savingBusy.Store(false)
		return s.log.Update(ctx, func(r *queue.Record) { r.Busy = wire.InstantOf(time.Now()) })
	})
}
