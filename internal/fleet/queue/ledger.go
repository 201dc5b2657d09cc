package queue

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A ledger shares a tenant's quota of running jobs, or of background jobs, among the nodes.
type ledger struct {
	Held map[string]int `msgpack:"held"`
	// Queue lists the nodes that want more. What is free goes to the first.
	Queue  []string `msgpack:"queue"`
	Writer string   `msgpack:"writer"`
}

// Negotiate records that this node runs some of the tenant's jobs and wants to
// start more. It returns how many more it may, and whether it must give back
// each place as its job ends. It tries until ctx ends.
func (t *Tenancy) Negotiate(ctx context.Context, running, wanted int) (granted int, contended bool, err error) {
	err = t.updateLedger(ctx, prefixLedger, func(l *ledger) { granted, contended = l.settle(t.node.id, t.Quotas().Running, running, wanted) })
	return granted, contended, err
}

// CountBackground records that this node has some of the tenant's background jobs and
// wants to start more. It returns how many more it may. It tries until ctx ends.
func (t *Tenancy) CountBackground(ctx context.Context, running, wanted int) (granted int, err error) {
	err = t.updateLedger(ctx, prefixBackground, func(l *ledger) {
		granted, _ = l.settle(t.node.id, cmp.Or(t.Quotas().Background, math.MaxInt), running, wanted)
		l.Queue = nil // a job that gets no place is refused
	})
	return granted, err
}

// updateLedger may call change several times. The last is the one that counts.
func (t *Tenancy) updateLedger(ctx context.Context, prefix string, change func(*ledger)) error {
	n, subject := t.node, join(prefix, t.Name)
	m, err := n.conn.store.last(ctx, streamControl, subject)
	for won := false; err == nil && !won; {
		var before ledger
		_ = wire.Unmarshal(m.Data, &before) // there is none at first
		var after ledger
		if after, err = before.withoutTheDead(ctx, n.Members); err != nil {
			break
		}
		change(&after)
		if maps.Equal(before.Held, after.Held) && slices.Equal(before.Queue, after.Queue) {
			break
		}
		after.Writer = n.id
		data := recode.Marshal(m.Data, after)
		m, won, err = n.conn.store.swap(ctx, write{stream: streamControl, subject: subject, expect: m.Seq, data: data})
		won = won || bytes.Equal(m.Data, data)
	}
	return err
}

func (l *ledger) withoutTheDead(ctx context.Context, members *Members) (ledger, error) {
	left := ledger{Held: map[string]int{}, Queue: slices.Clone(l.Queue)}
	maps.Copy(left.Held, l.Held)
	for _, node := range slices.AppendSeq(slices.Clone(l.Queue), maps.Keys(l.Held)) {
		if members.Lives(node) {
			continue
		}
		if alive, err := members.alive(ctx, node); err != nil {
			return left, err
		} else if !alive {
			left.remove(node)
		}
	}
	return left, nil
}

func (l *ledger) remove(node string) {
	delete(l.Held, node)
	l.Queue = slices.DeleteFunc(l.Queue, func(other string) bool { return other == node })
}

func (l *ledger) settle(node string, quota, running, wanted int) (granted int, contended bool) {
	if quota == 0 {
		l.remove(node)
		return 0, false
	}
	delete(l.Held, node)
	free := quota - running
	for _, held := range l.Held {
		free -= held
	}
	if len(l.Queue) == 0 || l.Queue[0] == node {
		granted = max(min(wanted, free), 0)
	}
	if granted > 0 || wanted == 0 { // its turn is over
		l.remove(node)
	}
	if granted < wanted && !slices.Contains(l.Queue, node) {
		l.Queue = append(l.Queue, node)
	}
	if running+granted > 0 {
		l.Held[node] = running + granted
	}
	return granted, free < 0 || slices.ContainsFunc(l.Queue, func(other string) bool { return other != node })
}
