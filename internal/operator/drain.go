package operator

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

const (
	// movesAgain is how often Move looks at what the node still holds.
	movesAgain = 200 * time.Millisecond
	// drainStepTimeout bounds each step of a drain, which as a whole has no limit.
	drainStepTimeout = 30 * time.Second
)

var errNoAnswer = fmt.Errorf("the fleet did not answer within %v", drainStepTimeout)

// Drain orders a node to take no new sessions, or lifts that order. It returns once a live node has obeyed.
func Drain(ctx context.Context, f *Fleet, node string, drain bool) error {
	return order(ctx, f, node, drain, func(ctx context.Context) error { return f.conn.Nodes().Drain(ctx, node, drain) })
}

// order calls give if the node exists, and waits until it is or is not draining.
func order(ctx context.Context, f *Fleet, node string, drain bool, give func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, drainStepTimeout, errNoAnswer)
	defer cancel()
	workers, err := f.conn.Nodes().List(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(workers, func(w queue.Worker) bool { return w.Node == node }) {
		return fmt.Errorf("there is no node %.80q; `yardctl status` names them", node)
	}
	if err := give(ctx); err != nil {
		return err
	}
	yetToObey := func(w queue.Worker) bool {
		return w.Node == node && w.Advert != nil && !w.Silent() && w.Draining != drain
	}
	return f.conn.Nodes().Await(ctx, func(workers []queue.Worker) bool { return !slices.ContainsFunc(workers, yetToObey) })
}

// An Unmoved session is one that a drain has left on its node, whole.
type Unmoved struct {
	Session
	Why string
}

// Move is Drain, and also has the node move the sessions whose files it holds. It returns once each has moved or
// cannot, which takes as long as their running jobs. It tells progress how many have yet to, whenever that changes.
func Move(ctx context.Context, f *Fleet, node string, progress func(left int)) ([]Unmoved, error) {
	if err := order(ctx, f, node, true, func(ctx context.Context) error { return f.conn.Nodes().OrderMove(ctx, node) }); err != nil {
		return nil, err
	}
	catalog := f.conn.Catalog()
	for told := 0; ; {
		left, unmoved, err := stillHeld(ctx, f, catalog, node)
		if err != nil || left == 0 {
			return unmoved, err
		}
		if left != told {
			progress(left)
			told = left
		}
		select {
		case <-time.After(movesAgain):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// stillHeld counts a node's sessions that may yet move, and lists those that will not.
func stillHeld(ctx context.Context, f *Fleet, catalog *queue.Catalog, node string) (left int, unmoved []Unmoved, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, drainStepTimeout, errNoAnswer)
	defer cancel()
	standing, err := f.conn.Nodes().MoveOrder(ctx, node) // another operator's may have replaced ours
	if err != nil {
		return 0, nil, err
	}
	if standing == "" {
		return 0, nil, fmt.Errorf("%s has been undrained, or drained with --stay, before all of its sessions had moved", node)
	}
	workers, err := f.conn.Nodes().List(ctx)
	if err != nil {
		return 0, nil, err
	}
	unable := whyUnable(workers, node)
	records, err := catalog.All(ctx)
	for place, r := range records {
		var why string
		switch box := r.Sandbox; {
		case r.Holder() != node, unable != "" && (box == nil || box.Node == "" || box.Mode == wire.PerCall): // others take over what it only owns
			continue
		case box != nil && r.StaysUnder(standing):
			why = r.Stay.Why
		case unable != "":
			why = unable
		default:
			left++
			continue
		}
		unmoved = append(unmoved, Unmoved{Why: why, Session: Session{
			Tenant: place.Tenant, Agent: place.Agent, User: r.Sandbox.User, Profile: r.Sandbox.Profile, Session: r.Sandbox.Session, Node: node,
		}})
	}
	slices.SortFunc(unmoved, func(a, b Unmoved) int { return byName(a.Session, b.Session) })
	return left, unmoved, err
}

// whyUnable says why a node can move no session, or nothing if it can.
func whyUnable(workers []queue.Worker, node string) string {
	switch i := slices.IndexFunc(workers, func(w queue.Worker) bool { return w.Node == node }); {
	case i < 0 || workers[i].Advert == nil || workers[i].Silent():
		return "its node is down, and moves it when it is back"
	case workers[i].Advert.Protocol < wire.Protocol10:
		return "its worker is too old to move sessions; upgrade it"
	}
	return ""
}
