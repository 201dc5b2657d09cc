package worker

import (
	"context"

	"github.com/rs/zerolog"
	"github.com/sourcegraph/conc/panics"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// contain turns a panic into the error that becomes one request's result.
func contain(log zerolog.Logger, step func() error) (err error) {
	if p := panics.Try(func() { err = step() }); p != nil {
		log.Error().Str("event", "panic").Interface("value", p.Value).Bytes("stack", p.Stack).Msg("a request panicked")
		return errPanicked
	}
	return err
}

var errPanicked = wire.Errorf(wire.CodeInternal, "the worker hit a fault of its own while serving this request; its log has the details")

// answerPanic stores the result of a request whose turn panicked. The job may
// be running, so the sandbox is restarted.
func (s *session) answerPanic(ctx context.Context, j *job) error {
	state, err := s.queue.State(ctx, j.place, j.slot)
	if err != nil || !j.needsResult(state) {
		return err
	}
	j.overran = state.Claim != nil
	_, _, err = s.store(ctx, j.ticket, state, &wire.Result{Status: wire.StatusFailed, Error: errPanicked})
	return err
}
