package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/job"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/internal/worker/schedule"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// maxStayBytes is how much of its reason for staying a session's record keeps.
const maxStayBytes = 500

var (
	// ErrCalledOff is what a MoveOrder's Check returns once the order no longer stands.
	ErrCalledOff = errors.New("the move has been called off")

	errEndedByMove = wire.Errorf(wire.CodeSessionUnavailable, "the job was ended to move its session to another node; the session's files are kept, so start it again")
)

// A MoveOrder tells a session to move to another node, with its files.
type MoveOrder struct {
	ID string
	// Check says why the sandbox cannot move now, or returns nil.
	Check func(*queue.SandboxRecord) error
	// Uploads bounds how many of the worker's sessions store their files at once.
	Uploads *semaphore.Weighted
}

// A mover moves one session. Until it halts the runner, a failure disturbs nothing. After that the session is
// handed over whatever happens: to another node, or else back to this one, which then finds the waiting requests in the log.
type mover struct {
	shared   *job.Session
	runner   *runner
	handOver *handOver

	mu sync.Mutex
	// ended is that of the latest move, or nil.
	ended *event.Latch
}

// start begins a move, unless one is under way or has been tried under this order. The channel is closed when it has ended.
func (m *mover) start(order MoveOrder) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ended != nil && (!m.ended.IsSet() || m.runner.halted.IsSet() || m.shared.Log.Record().StaysUnder(order.ID)) {
		return m.ended.Done()
	}
	ended := event.NewLatch()
	m.ended = ended
	if !m.runner.tasks.Go(func(ctx context.Context) error {
		defer ended.Set()
		return m.run(ctx, order)
	}) {
		ended.Set()
	}
	return ended.Done()
}

// run returns an error only if the worker must let go of the session.
func (m *mover) run(ctx context.Context, order MoveOrder) error {
	err := m.move(ctx, order)
	switch fatal := sandbox.Fatal(ctx, err); {
	case fatal != nil:
		return fatal
	case err != nil && !errors.Is(err, ErrCalledOff):
		m.shared.Logger.Warn().Str("event", "not_moved").Err(err).Msg("could not move a session, which stays on this node")
		why := []rune(err.Error())
		stay := &queue.Stay{Order: order.ID, Why: string(why[:min(len(why), maxStayBytes)])}
		if err := m.shared.Log.Update(ctx, func(r *queue.Record) { r.Stay = stay }); err != nil {
			return err
		}
	}
	if !m.runner.halted.IsSet() {
		return nil
	}
	defer m.handOver.request(0)
	return m.shared.Log.Update(ctx, func(r *queue.Record) { r.Busy = wire.InstantOf(time.Now()) }) // the move has used up no default deadline
}

func (m *mover) move(ctx context.Context, order MoveOrder) error {
	if needed, err := m.check(order); !needed {
		return err
	}
	if err := m.awaitClaimed(ctx); err != nil {
		return err
	}
	if err := m.runner.turn.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer m.runner.turn.Release(1)
	defer m.shared.Schedule.Pause()()
	if err := order.Uploads.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer order.Uploads.Release(1)
	if needed, err := m.check(order); !needed {
		return err
	}
	m.shared.Logger.Info().Str("event", "moving").Msg("moving a session to another node")
	files := sandbox.Move{Owner: m.shared.Sandbox}
	if err := files.Prepare(ctx); err != nil {
		return err
	}
	if needed, err := m.check(order); !needed { // that may have taken minutes
		return err
	}
	if err := m.halt(ctx); err != nil {
		return err
	}
	return files.Finish(ctx)
}

// check reports whether there are files to move, and somewhere to move them. It hands over a sandbox that any worker can reach.
func (m *mover) check(order MoveOrder) (needed bool, err error) {
	box := m.shared.Log.Record().Sandbox
	if box == nil || box.Mode == wire.PerCall { // it leaves by itself
		return false, nil
	}
	err = order.Check(box)
	if err == nil && box.Node == "" {
		m.handOver.request(0)
	}
	return err == nil && box.Node != "", err
}

// awaitClaimed waits for the jobs that an earlier owner left running to be collected, or if they are lasting to be found.
func (m *mover) awaitClaimed(ctx context.Context) error {
	err := event.Await(ctx, m.runner.begun.Done(), nil)
	for _, e := range m.shared.Schedule.Open() {
		var found <-chan struct{}
		if e.Traits.Order != schedule.InTurn {
			found = e.Started.Done()
		}
		if e.Request.Inherited && e.Deadline.Claimed() {
			err = event.Await(ctx, e.Settled.Done(), found)
		}
	}
	return err
}

// halt lets no further request start, ends the background jobs, shells and forwards, and returns once all that started have their results.
func (m *mover) halt(ctx context.Context) error {
	m.runner.halted.Set()
	for _, e := range m.shared.Schedule.Concurrent() {
		if e.Listing != nil {
			e.Started.Then(func() { e.Cancel(errEndedByMove) })
		}
	}
	if err := m.runner.executing.Acquire(ctx, allRequests); err != nil {
		return context.Cause(ctx)
	}
	return nil
}
