package worker

import (
	"context"
	"time"
)

// prepareToLeave returns once all sessions can be handed over at once, or ctx has ended. No successor can
// start before this worker has gone, so until then it serves the sessions that no peer can take.
func (w *Worker) prepareToLeave(ctx context.Context) {
	handOverMovable := func() {
		if m := w.member.Load(); m != nil {
			m.handOverMovable()
		}
	}
	w.leaving.Store(true)
	handOverMovable()
	w.log.Info().Str("event", "hand_over").Msg("handing the sessions over, once the jobs that no successor could collect have ended")
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		w.pins.Drain(ctx)
	}()
	for {
		select {
		case <-drained:
			return
		case <-time.After(handOverAgain):
			handOverMovable()
		}
	}
}
