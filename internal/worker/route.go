package worker

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Route implements queue.Handler. What fails verification is answered here, so
// that junk never makes a session.
func (m *member) Route(ctx context.Context, e *queue.Entry) (queue.Route, error) {
	t, err := m.verify(ctx, e)
	if err != nil {
		return queue.Route{}, err
	}
	audited := newLatch()
	t.hold = func() func() { return audited.set }
	refuse := func(ctx context.Context, why *wire.Error) (bool, error) {
		settled, err := m.preempt(ctx, t, refused(why))
		select {
		case <-audited.done:
		case <-ctx.Done():
		}
		return settled, err
	}
	if t.id == "" {
		_, err := refuse(ctx, t.refusal)
		return queue.Route{Settled: true}, err
	}
	return queue.Route{
		Profile: t.heading.Profile, Protocol: t.envelope.Protocol,
		Deadline: func(r queue.Record) time.Time { return t.startBy.countedFrom(r.Busy.Time()) },
		Force:    t.refusal == nil && t.heading.Op == wire.OpDestroy && t.heading.Force && t.envelope.CheckTime(time.Now()) == nil,
		Refuse:   refuse,
	}, nil
}
