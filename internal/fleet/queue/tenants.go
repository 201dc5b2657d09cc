package queue

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Tenants is the set of tenants that a node serves.
type Tenants struct {
	node  *Node
	lost  sync.Map     // each Tenant.LostBefore, by name
	first atomic.Value // a string, once the fleet has a tenant

	mu     sync.Mutex
	byName map[string]*Tenancy
}

// FirstTenant returns the tenant that the fleet began with.
func (ts *Tenants) FirstTenant() string {
	name, _ := ts.first.Load().(string)
	return name
}

// LostBefore returns that field of a tenant's record.
func (ts *Tenants) LostBefore(tenant string) wire.Instant {
	value, _ := ts.lost.Load(tenant)
	before, _ := value.(wire.Instant)
	return before
}

// put starts to serve a tenant, or takes in its new quotas. Calls must not overlap.
func (ts *Tenants) put(ctx context.Context, tenant Tenant) error {
	if ts.FirstTenant() == "" { // before any tenant is served
		first, err := ts.node.conn.Directory().FirstTenant(ctx)
		if err != nil {
			return err
		}
		ts.first.Store(first)
	}
	ts.lost.Store(tenant.Name, tenant.LostBefore)
	if t := ts.known(tenant.Name); t != nil {
		t.quotas.Store(&tenant.Quotas)
		signal(t.Changed).send()
		t.resume()
		return nil
	}
	t := newTenancy(ts.node, tenant)
	ts.mu.Lock()
	ts.byName[t.Name] = t
	ts.mu.Unlock()
	t.start()
	return nil
}

// remove stops looking for a tenant's requests, until it is put again. It must not overlap with put.
func (ts *Tenants) remove(tenant string) {
	if t := ts.known(tenant); t != nil && t.stopServing != nil {
		t.stopServing()
		t.stopServing = nil
	}
}

func (ts *Tenants) known(tenant string) *Tenancy {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return ts.byName[tenant]
}

// find is known, but also finds a tenant that a peer has heard of first.
func (ts *Tenants) find(ctx context.Context, tenant string) (*Tenancy, error) {
	if ts.known(tenant) == nil {
		if err := ts.node.orders.read(ctx); err != nil {
			return nil, err
		}
	}
	if t := ts.known(tenant); t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("the fleet has no tenant %q", tenant)
}

// MakeRoom enlarges a tenant's log so that a request of this size fits, as far as the reserve allows.
func (ts *Tenants) MakeRoom(ctx context.Context, tenant string, size int) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	t, err := ts.find(ctx, tenant)
	if err != nil {
		return err
	}
	return t.resizeLog(ctx, func(log logSize) int64 { return log.grown(int64(size)+askedSlackBytes, reserveBytes) })
}

func (ts *Tenants) ledgerChanged(m *nats.Msg) {
	t := ts.known(m.Subject[strings.LastIndexByte(m.Subject, '.')+1:])
	var l ledger
	if t != nil && wire.Unmarshal(m.Data, &l) == nil && l.Writer != ts.node.id {
		signal(t.Changed).send()
	}
}
