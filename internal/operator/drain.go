package operator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

const pollEvery = 50 * time.Millisecond

// Drain orders a node to take no new sessions, or lifts that order. It returns once a live node has obeyed.
func (f *Fleet) Drain(ctx context.Context, node string, drain bool) error {
	w, err := f.worker(ctx, node)
	if err == nil {
		err = f.conn.Nodes().Drain(ctx, node, drain)
	}
	for err == nil && w.Advert != nil && !w.Silent() && w.Draining != drain {
		time.Sleep(pollEvery)
		w, err = f.worker(ctx, node)
	}
	return err
}

func (f *Fleet) worker(ctx context.Context, node string) (queue.Worker, error) {
	workers, err := f.conn.Nodes().List(ctx)
	if i := slices.IndexFunc(workers, func(w queue.Worker) bool { return w.Node == node }); i >= 0 {
		return workers[i], err
	}
	if err == nil {
		err = fmt.Errorf("there is no node %.80q; `yardctl status` names them", node)
	}
	return queue.Worker{}, err
}
