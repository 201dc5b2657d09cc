package worker

import "context"

// repeatsEndedJob reports whether a request that waits has the id of a job that has its result, and so will never start.
func (s *session) repeatsEndedJob(ctx context.Context, t *ticket) bool {
	if t.started.isSet() {
		return false
	}
	state, err := s.queue.State(ctx, t.place, t.slot)
	return err == nil && state.Result != nil
}
