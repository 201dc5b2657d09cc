package worker

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/sourcegraph/conc/pool"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/session"
)

const (
	// movesAtOnce is how many sessions store their files at the same time.
	movesAtOnce = 4
	// idleMoveTimeout is how long the move of one idle session holds up that of the next, and the sweeps.
	idleMoveTimeout = 30 * time.Second
	// movedAgain is how soon a worker looks again at the sessions that have yet to move.
	movedAgain = 250 * time.Millisecond
)

// MoveSessions moves the sessions of a worker that is in Run to other nodes, as `yardctl drain` does. It returns
// once each has moved or failed to, or ctx has ended. The worker takes no new session afterwards; the caller ends Run.
func (w *Worker) MoveSessions(ctx context.Context) {
	order := rand.Text()
	for m := w.member.Load(); m != nil; m = w.member.Load() { // it is another after each lost lease
		m.node.Moves.Begin(order)
		if due, err := m.node.Moves.Due(ctx, order); err == nil && len(due) == 0 || !event.Sleep(ctx, movedAgain) {
			return
		}
	}
}

// moveDue moves the sessions that an order has yet to, and reports whether there were any.
// It does not wait for those in use, which may have a long job to finish.
func (m *member) moveDue(ctx context.Context) bool {
	order := m.node.Moves.Order()
	if order == "" {
		return false
	}
	due, err := m.node.Moves.Due(ctx, order)
	for owned, s := range m.served() {
		if _, ok := due[owned.Place]; ok {
			m.move(owned, s, order)
		}
	}
	idle := pool.New().WithMaxGoroutines(movesAtOnce)
	for place, r := range due {
		if r.Owner == "" || r.Sandbox != nil && r.Owner != m.worker.advert.Node {
			idle.Go(func() { m.moveIdle(ctx, place, r, order) })
		}
	}
	idle.Wait()
	return err != nil || len(due) > 0
}

// moveIdle takes a session that has no owner, and waits for its move.
func (m *member) moveIdle(ctx context.Context, place queue.Place, r queue.Record, order string) {
	ctx, cancel := context.WithTimeout(ctx, idleMoveTimeout)
	defer cancel()
	if m.node.Moves.Order() != order || ctx.Err() != nil || !m.node.Placement.Rehome(ctx, place, r) {
		return
	}
	for owned := m.node.Session(place); owned != nil; owned = m.node.Session(place) {
		if s := m.served()[owned]; s != nil {
			_ = event.Await(ctx, m.move(owned, s, order), nil) // the next round finds it again
			return
		}
		if !event.Sleep(ctx, 5*time.Millisecond) { // Serve has yet to begin
			return
		}
	}
}

func (m *member) move(owned *queue.Session, s *session.Session, order string) (ended <-chan struct{}) {
	return s.Move(session.MoveOrder{ID: order, Uploads: m.uploads, Check: func(sandbox *queue.SandboxRecord) error {
		if m.node.Moves.Order() != order {
			return session.ErrCalledOff
		}
		return m.node.Moves.Check(owned.Place.Tenant, sandbox)
	}})
}
