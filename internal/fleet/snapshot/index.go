package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// An index is a queue.SnapshotIndex, which tests interrupt.
type index interface {
	Get(ctx context.Context, tenant, key string) (queue.Row, error)
	Swap(ctx context.Context, tenant, key string, revision uint64, data []byte) (queue.Row, bool, error)
	Scan(ctx context.Context, tenant string, after uint64, visit func(queue.Row)) error
	Quota(ctx context.Context, tenant string) (limit, taken int64, err error)
	TakeTurn(ctx context.Context, tenant string, period time.Duration) (bool, error)
}

// A key starts with the kind of its row.
const (
	kindRecord = "record" // .AGENT.ID: a Record
	kindName   = "name"   // .AGENT.HASH: a pointer
	kindBlob   = "blob"   // .DIGEST: a location
)

func recordKey(agent, id string) string { return kindRecord + "." + agent + "." + id }

func blobKey(digest wire.SHA256) string { return kindBlob + "." + hex.EncodeToString(digest[:]) }

// nameKey hashes its words, which users choose, into one subject token.
func nameKey(agent string, words ...string) string {
	sum := sha256.Sum256(wire.Marshal(words))
	return kindName + "." + agent + "." + hex.EncodeToString(sum[:])
}

// A row is one version of what a key holds.
type row[T any] struct {
	tenant, key string
	revision    uint64
	// value is nil if the row is absent, deleted or refused.
	value   *T
	refused bool
}

func decode[T any](tenant string, stored queue.Row) row[T] {
	r := row[T]{tenant: tenant, key: stored.Key, revision: stored.Revision, refused: stored.Refused}
	if stored.Data == nil {
		return r
	}
	r.value = new(T)
	if wire.Unmarshal(stored.Data, r.value) != nil {
		r.value, r.refused = nil, true
	}
	return r
}

func read[T any](ctx context.Context, x index, tenant, key string) (row[T], error) {
	stored, err := x.Get(ctx, tenant, key)
	return decode[T](tenant, stored), err
}

// swap stores value in r's place, or deletes r if that is nil, unless another write came first. Either way r becomes what is stored.
func (r *row[T]) swap(ctx context.Context, x index, value *T) (won bool, err error) {
	var data []byte
	if value != nil {
		data = wire.Marshal(value)
	}
	stored, won, err := x.Swap(ctx, r.tenant, r.key, r.revision, data)
	if err == nil {
		*r = decode[T](r.tenant, stored)
	}
	return won, err
}
