package queue

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A recordWriter is the only writer of one session's record. It is safe for concurrent use.
type recordWriter struct {
	node    *Node
	place   Place
	current atomic.Pointer[recordVersion]

	turn *semaphore.Weighted
	// unsure is a write that was cut short, and may have been stored. It needs the turn.
	unsure *recordVersion
	// kept is what the node's Memory has of the session. It needs the turn.
	kept Record
}

// update applies change to a copy of the latest record, stores that, and returns its revision.
func (w *recordWriter) update(ctx context.Context, change func(*Record)) (uint64, error) {
	if w.turn.Acquire(ctx, 1) != nil {
		return 0, context.Cause(ctx)
	}
	defer w.turn.Release(1)
	if w.unsure != nil { // finishing it is the only way to learn which revision comes next
		if err := w.write(ctx, w.unsure); err != nil {
			return 0, err
		}
	}
	old, next := w.current.Load(), &recordVersion{}
	if old.data != nil {
		if err := wire.Unmarshal(old.data, &next.record); err != nil { // a deep copy
			return 0, fmt.Errorf("copy the session's record: %w", err)
		}
	}
	change(&next.record)
	next.data = recode.Marshal(old.data, next.record)
	err := w.write(ctx, next)
	return next.revision, err
}

func (w *recordWriter) write(ctx context.Context, next *recordVersion) error {
	conn, memory := w.node.conn, w.node.Memory
	before, after := w.current.Load().record.Sandbox, next.record.Sandbox
	if memory.Covers(before) && after.Unplaced() {
		if err := w.node.Departures.begin(w.place, before, after); err != nil {
			return fmt.Errorf("note that the session is moving: %w", err)
		}
	}
	// The memory is never ahead of the record: it forgets first, and remembers last.
	if memory.Covers(before) && (after == nil || after.Unplaced()) {
		if err := memory.Forget(w.place); err != nil {
			return fmt.Errorf("forget the session's sandbox: %w", err)
		}
		w.kept = Record{}
	}
	for old := *w.current.Load(); ; {
		write := conn.sealed(w.place.subject(prefixRecord), old.revision, next.data, next.record.ttl())
		write.ready = w.node.Lease.awaitConfirmed // or else a cursor from before a restore would skip new entries
		m, won, err := conn.store.swap(ctx, write)
		if err != nil {
			w.unsure = next
			return err
		}
		wasUnsure := next == w.unsure
		w.unsure = nil
		if won || wasUnsure && bytes.Equal(m.Data, write.data) || w.signedAgain(m, next) {
			next.revision = m.Seq
			w.kept = memory.remember(w.place, w.kept, next.record)
			w.current.Store(next)
			return nil
		}
		if !w.signedAgain(m, &old) {
			return ErrNotOwner
		}
		old.revision = m.Seq
	}
}

// replaceRefused stores the owner's version again, if what is stored is refused.
func (w *recordWriter) replaceRefused(ctx context.Context) error {
	if w.turn.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer w.turn.Release(1)
	if err := w.node.Lease.Await(ctx); err != nil { // or else the session may be another's by now
		return err
	}
	_, err := w.node.Catalog.version(ctx, w.place)
	refusal, refused := errors.AsType[*refusedRecordError](err)
	if !refused {
		return err
	}
	ours := *w.current.Load()
	ours.revision = refusal.revision
	w.current.Store(new(ours))
	if err = w.write(ctx, cmp.Or(w.unsure, &ours)); err == nil {
		w.node.reportMended(w.place)
	}
	return err
}

// signedAgain reports whether m is a version in which this node owns the session, under an operator's seal.
func (w *recordWriter) signedAgain(m stored, ours *recordVersion) bool {
	v, _ := openRecord(w.node.conn.creds.Trust, m) // one that is refused has no signer
	return v.signer != nil && v.signer.Role == wire.RoleOperator && v.record.Owner == w.node.id && bytes.Equal(v.data, ours.data)
}
