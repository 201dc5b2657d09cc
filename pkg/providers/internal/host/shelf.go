package host

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/confine"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// readyTimeout is how long a sandbox waits for a spare that is still starting, and so is ahead of any new guest.
const readyTimeout = 250 * time.Millisecond

// spares is the process's, since a provider is never closed, and a reload makes new ones.
var spares = shelf{held: map[shelfKey]*order{}}

// A shelf has at most one spare for each kind and base.
type shelf struct {
	mu   sync.Mutex
	held map[shelfKey]*order
}

type shelfKey struct{ program, name, base string }

// An order is for one spare. Once done is closed it has that, or nil if the start failed.
type order struct {
	done    chan struct{}
	spare   *spare
	awaited atomic.Bool
}

// take returns the spare that is on the shelf, or nil. refill must be called, and has another started unless one is starting.
func (sh *shelf) take(ctx context.Context, kind *Kind, base *confine.Plan) (taken *spare, refill func()) {
	key := shelfKey{kind.Program, kind.Name, string(wire.Marshal(base))}
	sh.await(ctx, key)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if held := sh.held[key]; held != nil {
		select {
		case <-held.done:
			taken = held.spare
		default:
			return nil, func() {}
		}
	}
	next := &order{done: make(chan struct{})}
	sh.held[key] = next
	return taken, func() {
		go func() {
			next.spare, _ = startSpare(kind, base) // the new guest that starts in its place says why
			close(next.done)
			time.AfterFunc(spareLife, func() { sh.expire(key, next) })
		}()
	}
}

// await waits for a spare that is starting, unless another sandbox has.
func (sh *shelf) await(ctx context.Context, key shelfKey) {
	sh.mu.Lock()
	held := sh.held[key]
	sh.mu.Unlock()
	if held == nil || held.awaited.Swap(true) {
		return
	}
	select {
	case <-held.done:
	case <-ctx.Done():
	case <-time.After(readyTimeout):
	}
}

func (sh *shelf) expire(key shelfKey, old *order) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.held[key] == old {
		delete(sh.held, key)
		go old.spare.discard()
	}
}
