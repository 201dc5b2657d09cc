package queue

import (
	"context"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// These keep their callers building until those have moved to the parts of Node and Conn.

func (n *Node) State(ctx context.Context, place Place, slot Slot) (State, error) {
	return n.Slots.State(ctx, place, slot)
}

func (n *Node) Swap(ctx context.Context, place Place, slot Slot, prior, next State) (State, bool, error) {
	return n.Slots.Swap(ctx, place, slot, prior, next)
}

func (n *Node) PutPart(ctx context.Context, place Place, part []byte) (wire.Digest, error) {
	return n.Slots.PutPart(ctx, place, part)
}

func (n *Node) AwaitLease(ctx context.Context) error {
	return n.Lease.Await(ctx)
}

func (n *Node) Ready() bool {
	return n.Lease.Ready()
}

func (n *Node) AgentKey(ctx context.Context, place Place, key wire.PublicKey) (*wire.KeyRecord, error) {
	return n.Keys.AgentKey(ctx, place, key)
}

func (n *Node) OnRevoke(key wire.PublicKey, revoked func()) func() {
	return n.Keys.OnRevoke(key, revoked)
}

func (n *Node) Audit(place Place, line []byte, stored func()) {
	n.AuditLog.Add(place, line, stored)
}

func (n *Node) Adverts() []*wire.Advert {
	return n.Members.Adverts()
}

func (n *Node) Peers() []string {
	return n.Members.Peers()
}

func (n *Node) Lives(node string) bool {
	return n.Members.Lives(node)
}

func (n *Node) Draining() bool {
	return n.Members.Draining()
}

func (n *Node) AwaitChange(ctx context.Context, limit time.Duration) bool {
	return n.Members.AwaitChange(ctx, limit)
}

func (n *Node) Rehome(ctx context.Context, place Place, r Record) bool {
	return n.Placement.Rehome(ctx, place, r)
}

func (n *Node) Record(ctx context.Context, place Place) (Record, error) {
	return n.Catalog.Read(ctx, place)
}

func (n *Node) Records(ctx context.Context, tenant, agent string, after uint64, visit func(Place, Record, uint64) bool) error {
	return n.Catalog.Visit(ctx, tenant, agent, after, visit)
}

func (n *Node) Sessions(ctx context.Context) (map[Place]Record, error) {
	return n.Catalog.All(ctx)
}

func (n *Node) InUse(ctx context.Context, scope wire.Digest, handle string) (bool, error) {
	return n.Catalog.InUse(ctx, scope, handle)
}

func (n *Node) MakeRoom(ctx context.Context, tenant string, size int) error {
	return n.Tenants.MakeRoom(ctx, tenant, size)
}

func (n *Node) FirstTenant() string {
	return n.Tenants.FirstTenant()
}

func (c *Conn) Found(ctx context.Context, keep Retention) error {
	return c.Bootstrap(ctx, keep)
}

func (c *Conn) Retention(ctx context.Context) (Retention, error) {
	return c.Streams().Retention(ctx)
}

func (c *Conn) Usage(ctx context.Context, tenant string) (int, int64, error) {
	return c.Streams().Usage(ctx, tenant)
}

func (c *Conn) Drain(ctx context.Context, node string, drain bool) error {
	return c.Nodes().Drain(ctx, node, drain)
}

func (c *Conn) Workers(ctx context.Context) ([]Worker, error) {
	return c.Nodes().List(ctx)
}

func (c *Conn) Sessions(ctx context.Context) (map[Place]Record, error) {
	return c.Catalog().All(ctx)
}

func (c *Conn) PutTenant(ctx context.Context, t Tenant) error {
	return c.Directory().PutTenant(ctx, t)
}

func (s *Session) Save(ctx context.Context, r Record) error {
	return s.Update(ctx, func(next *Record) { *next = r })
}
