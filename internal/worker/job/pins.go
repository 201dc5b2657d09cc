package job

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/sandyard-project/sandyard/internal/worker/event"
)

// Pins tracks those of a worker's jobs that no successor could collect. The zero value is ready for use.
type Pins struct {
	mu     sync.Mutex
	closed bool
	ends   map[*event.Latch]bool
}

// add tracks a job until remove is called. It reports false if the job must be left for the successor.
func (p *Pins) add() (remove func(), ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return func() {}, false
	}
	if p.ends == nil {
		p.ends = map[*event.Latch]bool{}
	}
	end := event.NewLatch()
	p.ends[end] = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.ends, end)
		end.Set()
	}, true
}

// Drain returns once there is no such job and none can start, or ctx has ended. Until those that are
// running now have ended, others may start: they would otherwise wait behind another session's.
func (p *Pins) Drain(ctx context.Context) {
	for _, last := range []bool{false, true} {
		p.mu.Lock()
		p.closed = p.closed || last || len(p.ends) == 0
		running := slices.Collect(maps.Keys(p.ends))
		p.mu.Unlock()
		for _, end := range running {
			_ = event.Await(ctx, end.Done(), nil) // the caller has ctx too
		}
	}
}
