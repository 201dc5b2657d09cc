package local

import (
	"context"
	"sync"

	"github.com/sandyard-project/sandyard/pkg/providers/internal/host"
)

// warming fills the cache behind captures. It is the process's, since a reload makes new providers.
var warming = background{queues: map[string]*workQueue{}}

// background does work for sandboxes, in order for each, until that sandbox is destroyed.
type background struct {
	mu     sync.Mutex
	queues map[string]*workQueue // by volume
}

type workQueue struct {
	waiting []func(context.Context)
	cancel  context.CancelFunc
	done    chan struct{}
}

// start always calls work, though perhaps with a context that has ended.
func (b *background) start(place host.Place, work func(context.Context)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[place.Volume]
	if q == nil {
		ctx, cancel := context.WithCancel(context.Background())
		q = &workQueue{cancel: cancel, done: make(chan struct{})}
		b.queues[place.Volume] = q
		go func() {
			defer close(q.done)
			defer cancel()
			for work := b.next(place); work != nil; work = b.next(place) {
				work(ctx)
			}
		}()
	}
	q.waiting = append(q.waiting, work)
}

// next returns nil, and drops the queue, once that is empty.
func (b *background) next(place host.Place) (work func(context.Context)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[place.Volume]
	if len(q.waiting) == 0 {
		delete(b.queues, place.Volume)
		return nil
	}
	work, q.waiting = q.waiting[0], q.waiting[1:]
	return work
}

// cancel returns when a sandbox's work has ended.
func (b *background) cancel(place host.Place) {
	b.mu.Lock()
	q := b.queues[place.Volume]
	b.mu.Unlock()
	if q != nil {
		q.cancel()
		<-q.done
	}
}
