package capacity

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// keepUnusedShare is how long a node keeps unused permits of a tenant's quota that no other node wants.
const keepUnusedShare = time.Second

// A Tenancy is what the fleet knows of a tenant. A *queue.Tenancy is one.
type Tenancy interface {
	Quotas() queue.Quotas
	Negotiate(ctx context.Context, running, wanted int) (granted int, contended bool, err error)
	CountBackground(ctx context.Context, running, wanted int) (granted int, err error)
	WaitingElsewhere() int
	CheckStorage(ctx context.Context) *wire.Error
}

// A Tenant holds one tenant to its quotas, on this worker.
type Tenant struct {
	tenancy Tenancy
	changed chan struct{}
	// share is this node's part of the quota of running jobs, and concurrency the worker's own limit.
	share       Semaphore
	concurrency *Semaphore

	mu               sync.Mutex // also guards its Usages
	running, waiting int
	background       int
	waitingByAgent   map[string]int

	// backgroundTurn lets one write at a time tell the fleet of background. It comes before mu.
	backgroundTurn    sync.Mutex
	backgroundWritten int
}

// unknown stands for what the node may have written before it restarted, or in a write that was cut short.
const unknown = -1

// NewTenant takes the channel that tells of changes to the tenancy. No job runs until KeepShare does.
func NewTenant(tenancy Tenancy, changed chan struct{}, concurrency *Semaphore) *Tenant {
	return &Tenant{
		tenancy: tenancy, changed: changed, share: Semaphore{demand: changed}, concurrency: concurrency,
		waitingByAgent: map[string]int{}, backgroundWritten: unknown,
	}
}

// KeepShare agrees with the other nodes on how many of the tenant's jobs may run here, until ctx ends.
func (t *Tenant) KeepShare(ctx context.Context) {
	share := &t.share
	for inLedger := false; ; {
		limited := t.tenancy.Quotas().Running > 0
		var running, wanted int
		share.change(func() {
			if limited {
				share.limit, running, wanted = share.inUse, share.inUse, share.waiting.size
			} else {
				share.limit, share.shrinking = math.MaxInt, false
			}
		})
		if limited || inLedger {
			granted, contended, err := t.tenancy.Negotiate(ctx, running, wanted)
			if err != nil {
				return
			}
			inLedger = running+wanted > 0
			if limited {
				share.change(func() { share.limit, share.shrinking = share.limit+granted, contended })
			}
		}
		if t.reportBackground(ctx) != nil {
			return
		}
		var again <-chan time.Time
		if inLedger { // also in case a node that holds permits has died
			again = time.After(keepUnusedShare)
		}
		select {
		case <-t.changed:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// CheckStorage refuses new work of a tenant that has stored too much.
func (t *Tenant) CheckStorage(ctx context.Context) *wire.Error { return t.tenancy.CheckStorage(ctx) }

// Load counts the tenant's jobs on this worker.
func (t *Tenant) Load() queue.TenantLoad {
	t.mu.Lock()
	defer t.mu.Unlock()
	return queue.TenantLoad{Running: t.running, Waiting: t.waiting}
}
