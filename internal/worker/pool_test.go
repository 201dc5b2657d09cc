package worker_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/sandyard-project/sandyard/internal/testing/testfleet"
	"github.com/sandyard-project/sandyard/pkg/client"
	"github.com/sandyard-project/sandyard/pkg/providers"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

func (r *rig) awaitLog(event string, count int) {
	r.t.Helper()
	testfleet.Await(r.t, "the event "+event, func() bool { return strings.Count(r.log.String(), `"event":"`+event+`"`) >= count })
}

// A spareWatch sees a session take a spare, which is then opened for a second time.
type spareWatch struct {
	seen  sync.Map
	taken chan wire.Digest
}

func (w *spareWatch) isTaken(ref providers.Ref) bool {
	_, again := w.seen.LoadOrStore(ref.Scope, true)
	if again {
		w.taken <- ref.Scope
	}
	return again
}

// takeSpare starts a session, once the pool is full and the first sweep has ended.
func (r *rig) takeSpare(w *spareWatch) (alias wire.Digest) {
	r.t.Helper()
	r.awaitLog("pooled", 1)
	r.awaitLog("sweep", 1)
	r.send(client.Command("a"), client.Options{})
	select {
	case alias = <-w.taken:
	case <-testfleet.Context(r.t).Done():
		r.t.Fatalf("the session got no spare\n%s", &r.log)
	}
	return alias
}

func TestWarmPoolServesBesideAProviderThatCannotList(t *testing.T) {
	t.Parallel()
	watch := &spareWatch{taken: make(chan wire.Digest, 1)}
	r := newRig(t, "    warm_pool: 1\n  broken: {type: unlisted}\n", &puppet{opening: func(_ context.Context, ref providers.Ref) { watch.isTaken(ref) }})
	r.takeSpare(watch)
}

func TestSpareThatNeverReachedARecordIsDestroyed(t *testing.T) {
	t.Parallel()
	watch := &spareWatch{taken: make(chan wire.Digest, 1)}
	r := newRig(t, "    warm_pool: 1\n", &puppet{collects: true, opening: func(ctx context.Context, ref providers.Ref) {
		if watch.isTaken(ref) {
			<-ctx.Done() // and then it succeeds, too late for the record
		}
	}})
	alias := r.takeSpare(watch)
	r.stop()
	r.joinWith("", r.stateDir)
	testfleet.Await(t, "the spare's volume to go", func() (gone bool) {
		r.puppet.set(func() { gone = r.puppet.volumes[providers.Handle(alias.String())] != alias })
		return gone
	})
}
