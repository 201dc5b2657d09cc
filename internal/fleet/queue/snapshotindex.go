package queue

import (
	"context"
	"strings"
	"time"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// DeletedRowAge is how long a SnapshotIndex shows that a row was deleted.
const DeletedRowAge = 24 * time.Hour

// A SnapshotIndex holds the rows that say what snapshots each tenant has. They are signed as sessions' records
// are, and it does not read them. A key has two or more subject tokens. Its calls try until ctx ends.
type SnapshotIndex struct{ conn *Conn }

// A Row is one version of what a key holds.
type Row struct {
	Key string
	// Revision is zero if nothing is stored, and rises with each write to the index.
	Revision uint64
	// Data is an encoded map. It is nil if the row is absent, deleted or refused.
	Data []byte
	// Refused says that the row did not verify.
	Refused bool
}

func (x SnapshotIndex) open(key string, m stored) Row {
	row := Row{Key: key, Revision: m.Seq}
	if len(m.Data) == 0 { // a deletion needs no key, since a purge needs none
		return row
	}
	data, signer, err := x.conn.creds.Trust.OpenRecord(m.position(), m.Data)
	if row.Refused = err != nil || signer == nil; !row.Refused {
		row.Data = data
	}
	return row
}

// Get reads a row from the stream's leader.
func (x SnapshotIndex) Get(ctx context.Context, tenant, key string) (Row, error) {
	m, err := x.conn.store.last(ctx, streamSnapshots, join(prefixSnapshot, tenant, key))
	return x.open(key, m), err
}

// Swap replaces one revision of a row, or deletes it if data is nil. It returns what is stored now, and whether that is this write.
func (x SnapshotIndex) Swap(ctx context.Context, tenant, key string, revision uint64, data []byte) (Row, bool, error) {
	w := write{subject: join(prefixSnapshot, tenant, key), expect: revision, ttl: DeletedRowAge}
	if data != nil {
		w = x.conn.sealed(w.subject, revision, data, 0)
	}
	w.stream = streamSnapshots
	m, won, err := x.conn.store.swap(ctx, w)
	if won {
		return Row{Key: key, Revision: m.Seq, Data: data}, true, nil
	}
	return x.open(key, m), false, err
}

// Scan visits a tenant's rows above a revision, in order. One that is replaced meanwhile is visited again, so
// that the last versions visited are together what the index held at one instant.
func (x SnapshotIndex) Scan(ctx context.Context, tenant string, after uint64, visit func(Row)) error {
	prefix := join(prefixSnapshot, tenant, "")
	return x.conn.store.scan(ctx, streamSnapshots, prefix+"*.>", after, func(m stored) bool {
		visit(x.open(strings.TrimPrefix(m.Subject, prefix), m))
		return true
	})
}

// TakeTurn reports true to about one caller in each period. It only saves work, so it is not signed.
func (x SnapshotIndex) TakeTurn(ctx context.Context, tenant string, period time.Duration) (bool, error) {
	_, won, err := x.conn.store.swap(ctx, write{stream: streamSnapshots, subject: join(prefixSnapshot, tenant, "turn"), ttl: period})
	return won, err
}

// Describe says which stream the index is, and how far that has come. It reports false if no worker of this build has made it.
func (x SnapshotIndex) Describe(ctx context.Context) (stream SavedStream, exists bool, err error) {
	live, err := x.conn.Streams().info(ctx, streamSnapshots)
	if live == nil {
		return stream, false, err
	}
	return SavedStream{Config: live.Config, State: live.State, Created: live.Created}, true, nil
}

// Purge deletes all of a tenant's rows, and leaves its blobs.
func (x SnapshotIndex) Purge(ctx context.Context, tenant string) error {
	return x.conn.store.purgeSubjects(ctx, streamSnapshots, join(prefixSnapshot, tenant, ">"))
}

// Quota returns a tenant's quota of stored bytes, or zero, and how much of it requests and results take.
func (x SnapshotIndex) Quota(ctx context.Context, tenant string) (limit, taken int64, err error) {
	m, err := x.conn.store.last(ctx, streamControl, join(prefixTenant, tenant))
	var t Tenant
	if err != nil || wire.Unmarshal(m.Data, &t) != nil || t.Quotas.StoredBytes == 0 {
		return 0, 0, err
	}
	err = x.conn.persist(ctx, "measure the tenant's streams", func(ctx context.Context) (err error) {
		_, taken, err = x.conn.Streams().Usage(ctx, tenant)
		return err
	})
	return t.Quotas.StoredBytes, taken, err
}

// signAgain changes only the seals of the rows that are due.
func (x SnapshotIndex) signAgain(ctx context.Context, due func(stored) bool) (signed int, err error) {
	if info, err := x.conn.Streams().info(ctx, streamSnapshots); info == nil { // only older workers have run
		return 0, err
	}
	return x.conn.signAllAgain(ctx, streamSnapshots, prefixSnapshot, due)
}
