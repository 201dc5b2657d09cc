package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/internal/worker/impact"
)

// CheckReplaces returns why the worker could not take the place of a running one, if it can tell beforehand.
func (w *Worker) CheckReplaces(running *Worker) error {
	if w.credentials.Trust.Root() != running.credentials.Trust.Root() {
		return fmt.Errorf("the credentials %s are another fleet's, which knows none of this node's sessions", w.options.Credentials)
	}
	if w.advert.Node != running.advert.Node {
		return errors.New("the node's id has changed since the worker started; write " + running.advert.Node + " to " + idPath(w.options.StateDir))
	}
	conn, err := w.connect()
	if err == nil {
		conn.Close()
	}
	return err
}

// Impact returns what would become of the fleet's sessions if this worker's configuration took effect. It changes nothing.
func (w *Worker) Impact(ctx context.Context) ([]impact.Change, error) {
	conn, err := w.connect()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.Revocations().Read(ctx); err != nil {
		return nil, err
	}
	return impact.Of(ctx, conn, &w.advert, w.profiles)
}

// connect makes one try.
func (w *Worker) connect() (*queue.Conn, error) {
	return queue.Dial(queue.DialOptions{Credentials: w.credentials, Dial: w.options.Dial, Log: w.log})
}
