package queue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/audit"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// reportRefused tells of each refused revision once. Its mark is for Catalog.Refused, which believes none unchecked.
func (n *Node) reportRefused(ctx context.Context, place Place, refusal *refusedRecordError) {
	if last, _ := n.refused.Swap(place, refusal.revision); last == refusal.revision {
		return
	}
	n.report(place, audit.OpRecordRefused, wire.StatusRefused, "refused a session's record: "+refusal.why.Error())
	_, _, _ = n.conn.store.swap(ctx, write{stream: streamControl, subject: place.subject(prefixRefused), ttl: noticeAge}) // it fails only as ctx ends
}

func (n *Node) reportMended(place Place) {
	n.report(place, audit.OpRecordMended, wire.StatusCompleted, "wrote a session's record again, since NATS had none, an older one or one that was refused")
}

// report logs and audits what was wrong with a session's record.
func (n *Node) report(place Place, op wire.Op, status wire.Status, what string) {
	n.log.Warn().Str("event", string(op)).Str("tenant", place.Tenant).Str("agent", place.Agent).Stringer("scope", place.Scope).Msg(what)
	line := audit.Record{
		Time: time.Now(), Tenant: place.Tenant, Agent: place.Agent, Scope: place.Scope.String(), Op: op, Status: status, Reason: what, Worker: n.id,
	}
	n.AuditLog.Add(place, line.Line(), nil)
}

// Refused lists the sessions whose records, read afresh, do not verify.
func (c *Catalog) Refused(ctx context.Context) (refused []Place, err error) {
	suspects := map[Place]bool{}
	if err := c.fresh(ctx, func() {
		for _, tenant := range c.byTenant {
			for place, l := range tenant {
				if !c.believes(l) {
					suspects[place] = true
				}
			}
		}
	}); err != nil {
		return nil, err
	}
	if err := c.conn.store.scanFew(ctx, streamControl, prefixRefused+".>", 0, func(m stored) bool {
		if place, ok := parsePlace(m.Subject, prefixRefused); ok {
			suspects[place] = true
		}
		return true
	}); err != nil {
		return nil, err
	}
	bySubject := func(a, b Place) int { return strings.Compare(a.subject(""), b.subject("")) }
	for _, place := range slices.SortedFunc(maps.Keys(suspects), bySubject) {
		if _, err := c.version(ctx, place); IsRefused(err) {
			refused = append(refused, place)
		} else if err != nil {
			return nil, err
		}
	}
	return refused, nil
}

// IsRefused reports whether an error is that of a session's record which does not verify.
func IsRefused(err error) bool {
	_, refused := errors.AsType[*refusedRecordError](err)
	return refused
}
