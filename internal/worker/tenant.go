package worker

import (
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// shareLinger is how long a node keeps unused places of a tenant's quota that no other node wants.
const shareLinger = time.Second

// A tenant holds one tenant to its quotas, on this worker.
type tenant struct {
	*queue.Tenancy
	// share admits this node's part of the quota of running jobs.
	share gate
	// auditBytes paces what its agents can add to the audit stream, which all tenants share.
	auditBytes *rate.Limiter

	mu      sync.Mutex
	running int
	waiting map[*ticket]struct{}
	byAgent map[string]int // of waiting
}

func (m *member) tenantOf(tenancy *queue.Tenancy) *tenant {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tenants[tenancy.Name]
	if t == nil {
		t = &tenant{Tenancy: tenancy, share: gate{stir: tenancy.Changed}, waiting: map[*ticket]struct{}{}, byAgent: map[string]int{}}
		t.auditBytes = rate.NewLimiter(auditBytesPerSecond, auditBurstBytes)
		m.tenants[t.Name] = t
	}
	return t
}

// ServeTenant implements queue.Handler: it keeps the tenant's gate at this node's share.
func (m *member) ServeTenant(ctx context.Context, tenancy *queue.Tenancy) {
	t := m.tenantOf(tenancy)
	g := &t.share
	for inLedger := false; ; {
		var again <-chan time.Time
		unlimited := t.Quotas().Running == 0
		if unlimited {
			g.change(func() { g.limit, g.yielding = math.MaxInt, false })
		}
		if !unlimited || inLedger {
			var running, wanted int
			if !unlimited {
				g.change(func() { g.limit, running, wanted = g.inside, g.inside, g.waiting.size })
			}
			granted, contended, err := t.Negotiate(ctx, running, wanted)
			if err != nil {
				return
			}
			if inLedger = running+wanted > 0; !unlimited {
				g.change(func() { g.limit, g.yielding = g.limit+granted, contended })
			}
			if inLedger { // also in case a node that holds places has died
				again = time.After(shareLinger)
			}
		}
		select {
		case <-t.Changed:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

// startWaiting counts a ticket that cannot run yet, or refuses it if the tenant
// has too many such. An agent with none is let in, so that another cannot shut it out.
func (t *tenant) startWaiting(k *ticket) *wire.Error {
	quota := t.Quotas().Waiting
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, counted := t.waiting[k]; counted || k.settled.isSet() {
		return nil
	}
	if quota > 0 && !k.exempt && t.byAgent[k.place.Agent] > 0 && len(t.waiting)+t.WaitingElsewhere() >= quota {
		return queue.OverQuota("the tenant has %d jobs waiting, which is its quota; nothing ran, and trying again can help once some have run", quota)
	}
	k.exempt, t.waiting[k] = true, struct{}{}
	t.byAgent[k.place.Agent]++
	return nil
}

func (t *tenant) stopWaiting(k *ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, counted := t.waiting[k]; counted {
		delete(t.waiting, k)
		if t.byAgent[k.place.Agent]--; t.byAgent[k.place.Agent] == 0 {
			delete(t.byAgent, k.place.Agent)
		}
	}
}

func (t *tenant) countRunning(change int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running += change
}

// Load implements queue.Handler.
func (m *member) Load() queue.Load {
	load := queue.Load{Tenants: map[string]queue.TenantLoad{}}
	load.Room, load.Awake, load.Full = m.room.load()
	load.Full = load.Full || m.concurrency.full()
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, t := range m.tenants {
		t.mu.Lock()
		if t.running+len(t.waiting) > 0 {
			load.Tenants[name] = queue.TenantLoad{Running: t.running, Waiting: len(t.waiting)}
		}
		t.mu.Unlock()
	}
	return load
}
