package queue

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/sandyard-project/sandyard/internal/fleet/recode"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A recordVersion is a record as it is stored. Nothing changes it.
type recordVersion struct {
	record   Record
	data     []byte
	revision uint64
}

// A recordWriter is the only writer of one session's record. It is safe for concurrent use.
type recordWriter struct {
	store   store
	subject string
	// ready is awaited before each write.
	ready   func(context.Context) error
	current atomic.Pointer[recordVersion]

	turn *semaphore.Weighted
	// unsure is a write that was cut short, and may have been stored. It needs the turn.
	unsure *recordVersion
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
	if old.revision != 0 {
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
	m, won, err := w.store.swap(ctx, write{
		stream: streamControl, subject: w.subject, expect: w.current.Load().revision, data: next.data, ttl: next.record.ttl(), ready: w.ready,
	})
	if err != nil {
		w.unsure = next
		return err
	}
	won = won || next == w.unsure && bytes.Equal(m.Data, next.data)
	w.unsure = nil
	if !won {
		return ErrNotOwner
	}
	next.revision = m.Seq
	w.current.Store(next)
	return nil
}
