//go:build chaos

package chaos

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/internal/worker/event"
	"github.com/sandyard-project/sandyard/internal/worker/sandbox"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
	"github.com/sandyard-project/sandyard/test/rig"
)

const (
	twoNodes = "could have run on two nodes"
	// killWithin is about as long as a few small sessions take to move.
	killWithin = 200 * time.Millisecond
	lookEvery  = 10 * time.Millisecond
)

// A shuffle drains one node after another, and watches the sandboxes from outside the workers.
type shuffle struct {
	*yard
	providers map[*rig.Worker]providers.Provider
	found     findings
}

func (s *shuffle) sandboxes(w *rig.Worker) []providers.Listing {
	list, err := s.providers[w].List(s.t.Context())
	testfleet.Check(s.t, err)
	return list
}

// checkOneNode looks at the drained node last. Nothing moves to that, so what runs there now and ran elsewhere before ran on both.
func (s *shuffle) checkOneNode(drained *rig.Worker) {
	var elsewhere []providers.Listing
	for _, w := range s.workers {
		if w != drained {
			elsewhere = append(elsewhere, s.sandboxes(w)...)
		}
	}
	for _, here := range s.sandboxes(drained) {
		stem := sandbox.StemOf(here.Scope) // a move gives the sandbox another name
		if here.Running && slices.ContainsFunc(elsewhere, func(l providers.Listing) bool { return l.Running && sandbox.StemOf(l.Scope) == stem }) {
			s.found.add(twoNodes, "%s on %s", here.Scope, drained.ID())
		}
	}
}

// drain empties the node that has the most sandboxes, and calls fault once a move has begun.
func (s *shuffle) drain(fault func(drained *rig.Worker)) {
	w := slices.MaxFunc(s.workers, func(a, b *rig.Worker) int { return len(s.sandboxes(a)) - len(s.sandboxes(b)) })
	s.t.Log("a drain of worker", w.ID())
	begun := w.Count("moving")
	first := rig.Start(s.t, s.Operator(), binDir+"/yardctl", "drain", w.ID())
	testfleet.Await(s.t, "a move to begin", func() bool { return w.Count("moving") > begun })
	time.Sleep(time.Duration(s.random.Int64N(int64(killWithin)))) // to land the fault on any step
	fault(w)
	ended := make(chan struct{})
	var watcher conc.WaitGroup
	watcher.Go(func() {
		for !event.Closed(ended) {
			s.checkOneNode(w)
			time.Sleep(lookEvery)
		}
	})
	first.Wait()
	close(ended)
	watcher.Wait()
	testfleet.Await(s.t, "a drain to move all", func() bool { // a fault may have failed one, and an operator would try again
		s.checkOneNode(w)
		return s.Yardctl("drain", w.ID()).Status == 0
	})
	testfleet.Await(s.t, "the drained node to remove its copies", func() bool { return len(s.sandboxes(w)) == 0 })
	s.Yardctl("undrain", w.ID()).WantStatus(0)
}

func (s *shuffle) killDrained(w *rig.Worker) {
	s.t.Log("kill -9 of the drained worker")
	w.Signal(syscall.SIGKILL)
	s.checkOneNode(w)
	w.Start(plainConfig)
}

func (s *shuffle) killOthers(drained *rig.Worker) {
	for _, w := range s.workers {
		if w != drained {
			s.t.Log("kill -9 of worker", w.ID())
			w.Signal(syscall.SIGKILL)
			w.Start(plainConfig)
		}
	}
}

// Two fleets stand in for one that has gone wrong. The second's sandbox starts from a snapshot, as a moved one does.
func TestCheckerFindsASessionOnTwoNodes(t *testing.T) {
	t.Parallel()
	s := &shuffle{yard: &yard{t: t}, providers: map[*rig.Worker]providers.Provider{}, found: findings{}}
	for _, from := range []string{"", "base"} {
		cluster := rig.NewCluster(t, binDir, 1)
		w := cluster.NewWorker().Start("profiles: {default: {}}")
		s.workers, s.providers[w] = append(s.workers, w), w.Provider()
		agent := cluster.Client()
		do := func(action client.Action, o client.Options) {
			_, err := agent.Do(testfleet.Context(t), action, o)
			testfleet.Check(t, err)
		}
		if from != "" {
			do(client.Command("true"), client.Options{Session: "template"})
			do(client.CreateSnapshot(wire.SnapshotOptions{Name: from}), client.Options{Session: "template"})
		}
		do(client.Command("true"), client.Options{Session: "twice", From: from})
	}
	s.checkOneNode(s.workers[0])
	if len(s.found[twoNodes]) != 1 {
		t.Errorf("want one session on two nodes, got%s", s.found)
	}
}

func TestMoves(t *testing.T) {
	t.Parallel()
	t.Log("seed", *seed)
	s := &shuffle{yard: startYard(t, binDir, plainConfig), providers: map[*rig.Worker]providers.Provider{}, found: findings{}}
	for _, w := range s.workers {
		s.providers[w] = w.Provider()
	}
	faults := slices.Repeat([]func(*rig.Worker){
		s.killDrained, s.killDrained, s.killOthers, func(*rig.Worker) { s.killLeader("SY_CONTROL")() },
	}, *rounds)
	s.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })

	l := startLoad(t, s.Client(), 2)
	histories := []*history{startHistory(l, "h0", 1<<33), startHistory(l, "h1", 1<<34)}
	advance := func() {
		l.advanceAll()
		for _, h := range histories {
			before := h.steps.Load()
			testfleet.Await(t, "a step of "+h.session, func() bool { return h.steps.Load() > before })
		}
	}
	for _, fault := range faults {
		advance()
		s.drain(fault)
	}
	advance()
	moves := 0
	for _, w := range s.workers {
		moves += w.Count("moved")
	}
	for _, found := range []findings{l.check(s.Cluster), s.found, histories[0].found, histories[1].found} {
		if len(found) > 0 {
			t.Error(found)
		}
	}
	t.Logf("%d moves, and %d snapshots, forks and restores", moves, histories[0].steps.Load()+histories[1].steps.Load())
}
