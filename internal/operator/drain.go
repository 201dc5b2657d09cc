package operator

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

// Drain orders a node to take no new sessions, or lifts that order. It returns once a live node has obeyed.
func Drain(ctx context.Context, f *Fleet, node string, drain bool) error {
	workers, err := f.conn.Nodes().List(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(workers, func(w queue.Worker) bool { return w.Node == node }) {
		return fmt.Errorf("there is no node %.80q; `yardctl status` names them", node)
	}
	if err := f.conn.Nodes().Drain(ctx, node, drain); err != nil {
		return err
	}
	yetToObey := func(w queue.Worker) bool {
		return w.Node == node && w.Advert != nil && !w.Silent() && w.Draining != drain
	}
	return f.conn.Nodes().Await(ctx, func(workers []queue.Worker) bool { return !slices.ContainsFunc(workers, yetToObey) })
}
