package queue

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// JetStream's error codes.
const (
	insufficientResources = 10023
	storageExceeded       = 10047
	storeFailed           = 10077
)

// An entry that leaves a crowded log is erased, since no purge can reach it afterwards. Past this rate it is only removed.
const erasuresPerSecond, erasureBurst = 2, 64

// count notes bytes that have been stored for the tenant.
func (t *Tenancy) count(bytes int) {
	for _, m := range []*meter{&t.stored, &t.node.disks} {
		m.add(bytes)
		if m.due(measureEvery) {
			t.node.spawn(func() { m.read(t.node.ctx) })
		}
	}
}

// CheckStorage refuses new work while the tenant is over its quota of stored bytes, or a server is unfit or nearly full.
func (t *Tenancy) CheckStorage(ctx context.Context) *wire.Error {
	if unfit := t.node.unfit.Load(); unfit != nil {
		return unfit
	}
	switch {
	case t.stored.over(ctx):
		return OverQuota("the tenant's stored requests, results and snapshots are over its quota of %d bytes; nothing ran. "+
			"Removing a snapshot or destroying a session with purge frees its share, and old results age out", t.Quotas().StoredBytes)
	case t.node.disks.over(ctx):
		return errDisksFull
	}
	return nil
}

// measure also trims the entries that are settled, if the log is in the way.
// It stops that for a tenant that is far over its quota: refusals take room too,
// so the log must fill and the server shut the door.
func (t *Tenancy) measure(ctx context.Context) (used, limit int64, err error) {
	conn, limit := t.node.conn, t.Quotas().StoredBytes
	log, err1 := conn.js.Stream(ctx, streamRequests(t.Name))
	state, err2 := conn.js.Stream(ctx, streamState(t.Name))
	if err := errors.Join(err1, err2); err != nil {
		return 0, 0, err
	}
	logged, results := int64(log.CachedInfo().State.Bytes), int64(state.CachedInfo().State.Bytes)
	var snapshots int64
	if limit > 0 && t.node.SnapshotBytes != nil {
		brief, cancel := context.WithTimeout(ctx, callTimeout/2)
		snapshots, _ = t.node.SnapshotBytes(brief, t.Name) // the log must be measured even if they cannot be
		cancel()
	}
	room := log.CachedInfo().Config.MaxBytes
	crowded := room > 0 && logged > room/4 || limit > 0 && logged+results+snapshots >= limit || t.node.disks.full()
	t.shut.Store(limit > 0 && results >= limit+max(limit/4, room))
	if crowded && !t.shut.Load() {
		consumer, err := log.Consumer(ctx, consumerDispatch)
		if err == nil {
			err = t.trim(ctx, log, consumer.CachedInfo().AckFloor.Stream+1)
		}
		if _, failure := log.Info(ctx); cmp.Or(err, failure) != nil {
			return 0, 0, cmp.Or(err, failure)
		}
		logged = int64(log.CachedInfo().State.Bytes)
	}
	t.log.set(logged, room/4)
	if (logSize{logged, room, t.usualLogBytes()}).wanted() != room {
		if err := t.resizeLog(ctx, logSize.wanted); err != nil {
			t.node.log.Debug().Err(err).Str("tenant", t.Name).Msg("could not resize a log")
		}
	}
	return logged + results + snapshots, limit, nil
}

func (t *Tenancy) measureIfCrowded(ctx context.Context) {
	if t.log.full() {
		t.stored.read(ctx)
	}
}

// trim removes the entries before a sequence.
func (t *Tenancy) trim(ctx context.Context, log jetstream.Stream, before uint64) error {
	state := log.CachedInfo().State
	if before <= state.FirstSeq {
		return nil
	}
	if most := min(before-state.FirstSeq, state.Msgs); most <= erasureBurst && t.erasures.AllowN(time.Now(), int(most)) {
		return t.node.conn.store.eraseBefore(ctx, streamRequests(t.Name), join(prefixRequest, t.Name, ">"), before)
	}
	return purgeBefore(ctx, log, before)
}

// retire acknowledges an entry. In a crowded log it removes it too, since one
// long job keeps all that follow it from being trimmed. Either may be lost.
func (t *Tenancy) retire(seq uint64, ack string) {
	conn := t.node.conn
	conn.ack(ack)
	if t.log.full() && !t.shut.Load() {
		_ = conn.nc.Publish(deleteSubject(streamRequests(t.Name)), deleteRequest(seq, t.erasures.Allow()))
	}
}
