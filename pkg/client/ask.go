package client

import (
	"context"
	"time"

	"github.com/sourcegraph/conc"
)

// askAgainAfter is how long a question may go unanswered before it is also put to another worker.
// It doubles each time, so that a question which is slow to answer does not keep every worker busy.
const askAgainAfter = 250 * time.Millisecond

// askAny returns the first outcome of a question that is safe to repeat. NATS
// picks a worker at random, and may pick one that hangs but is still connected.
func askAny[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	type outcome struct {
		answer T
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	var asking conc.WaitGroup
	defer asking.Wait()
	defer cancel()
	first := make(chan outcome, 1)
	for pause := askAgainAfter; ; pause *= 2 {
		asking.Go(func() {
			answer, err := ask(ctx)
			select {
			case first <- outcome{answer, err}:
			default:
			}
		})
		select {
		case o := <-first:
			return o.answer, o.err
		case <-time.After(pause):
		}
	}
}
