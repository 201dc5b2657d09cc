package queue

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/guard"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A Stay says why a session could not move. It is not tried again under the same order.
type Stay struct {
	Order string `msgpack:"order"`
	Why   string `msgpack:"why"`
}

// StaysUnder reports whether the session has failed to move under an order.
func (r Record) StaysUnder(order string) bool { return r.Stay != nil && r.Stay.Order == order }

// Moves is a node's part in moving its sessions to other nodes.
type Moves struct{ node *Node }

// Order names the order to move all sessions that the node is under. It is empty if there is none.
func (m Moves) Order() string { return m.node.orders.drain().Move }

// Begin puts the node under an order of its own. Unlike an operator's, that ends with the process.
func (m Moves) Begin(order string) { m.node.orders.setDrain(drainOrder{Drain: true, Move: order}) }

// Due returns the records of the node's sessions that have yet to move, or to fail to, under an order.
func (m Moves) Due(ctx context.Context, order string) (map[Place]Record, error) {
	records, err := m.node.Catalog.All(ctx)
	maps.DeleteFunc(records, func(_ Place, r Record) bool { return r.Holder() != m.node.id || r.StaysUnder(order) })
	if err == nil && len(records) > 0 {
		err = m.node.Members.refresh(ctx) // none may stay for want of a worker that this node has yet to hear of
	}
	return records, err
}

// Check says why a sandbox of this node cannot move, or returns nil if another worker could serve it.
func (m Moves) Check(tenant string, s *SandboxRecord) error {
	n, workers := m.node, m.node.Members.live()
	peers := only(capable(workers, s.Profile, wire.Protocol1), func(w *member) bool { return w.node != n.id })
	if s.Node == "" && len(open(peers, Record{Sandbox: s}.leastProtocol())) > 0 {
		return nil
	}
	own := &wire.Advert{}
	if i := slices.IndexFunc(workers, func(w *member) bool { return w.node == n.id }); i >= 0 {
		own = workers[i].advert
	}
	return whyStay(s, own, peers, tenant, n.Tenants.FirstTenant())
}

// whyStay judges the workers that have a sandbox's profile and take new sessions. node is the one that it is on.
func whyStay(s *SandboxRecord, node *wire.Advert, peers []*member, tenant, firstTenant string) error {
	own := node.Profile(s.Profile)
	switch {
	case len(peers) == 0:
		return fmt.Errorf("no other worker that takes sessions has the profile %q", s.Profile)
	case own == nil || own.Type != s.Provider():
		return fmt.Errorf("its node no longer has the profile %q with the type %s", s.Profile, s.Provider())
	case !own.Capabilities.Snapshots:
		return fmt.Errorf("the profile %q cannot take snapshots on its node", s.Profile)
	}
	needs := NeedsOf(node.Architecture, own, own.WritableRoot, s.Image().Pinned)
	var first error // the best placed worker's reason stands for all
	for _, peer := range peers {
		p, lacks := peer.advert.Profile(s.Profile), lacksFor(peer.advert, s, needs)
		switch {
		case lacks != "":
		case !p.Audience.Includes(tenant, firstTenant):
			lacks = "does not serve its tenant"
		case peer.lease.FullDisk != "":
			lacks = "has a full disk"
		default:
			return nil
		}
		first = cmp.Or(first, fmt.Errorf("no other worker could serve it: %s %s", peer.node, lacks))
	}
	return first
}

// lacksFor says what keeps a worker that has a sandbox's profile from starting it from a snapshot, if anything does.
func lacksFor(worker *wire.Advert, s *SandboxRecord, needs Needs) string {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	switch p, image := worker.Profile(s.Profile), s.Image(); {
	case worker.Protocol < wire.Protocol10:
		return "is too old for snapshots"
	case p.Type != s.Provider() || p.Scope != s.Mode:
		return "has another type or scope for the profile"
	case !p.Capabilities.Snapshots:
		return "cannot start from a snapshot"
	case differ(needs.Architecture, worker.Architecture):
		return "has another CPU architecture"
	case image.Pinned != "" && !p.Capabilities.Images:
		return "cannot run its image"
	case image.Chosen && !guard.PermitsImage(p.Images, image.Named):
		return "does not permit its image"
	case needs.WritableRoot && !p.WritableRoot:
		return "has no writable root"
	case differ(needs.Image, p.Capabilities.DefaultImage), differ(needs.ImageID, p.Capabilities.DefaultImageID):
		return "has another build of the profile's image"
	case len(s.Base().Mounts) > 0 && !p.Capabilities.Mounts:
		return "cannot mount snapshots"
	}
	return ""
}
