package queue

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// modulePartBytes fits in one message.
const modulePartBytes = 768 << 10

// Extensions stores each tenant's registry, whose entries it does not read. Its calls try until ctx ends.
type Extensions struct{ conn *Conn }

// Entry returns nothing, and revision zero, if the name has never been used.
func (e Extensions) Entry(ctx context.Context, tenant, name string) (data []byte, revision uint64, err error) {
	m, err := e.conn.store.last(ctx, streamExtensions, join(prefixEntry, tenant, name))
	return m.Data, m.Seq, err
}

// Entries visits a tenant's, or with "*" all.
func (e Extensions) Entries(ctx context.Context, tenant string, visit func(tenant, name string, data []byte)) error {
	return e.conn.store.each(ctx, streamExtensions, join(prefixEntry, tenant, "*"), 0, func(m stored) bool {
		tenant, name, _ := strings.Cut(strings.TrimPrefix(m.Subject, prefixEntry+"."), ".")
		visit(tenant, name, m.Data)
		return true
	})
}

// SwapEntry reports false if the entry has changed since that revision.
func (e Extensions) SwapEntry(ctx context.Context, tenant, name string, revision uint64, data []byte) (bool, error) {
	_, won, err := e.conn.store.swap(ctx, write{stream: streamExtensions, subject: join(prefixEntry, tenant, name), expect: revision, data: data})
	return won, err
}

// Withdraw stores a sealed wire.Withdrawal among the fleet's revocations, unless a later one is stored.
func (e Extensions) Withdraw(ctx context.Context, sealed []byte) error {
	v := openRevocation(e.conn.creds.Trust, sealed)
	if v == nil || v.withdrawal == nil {
		return wire.Errorf(wire.CodeUnauthenticated, "the withdrawal of an approval was not signed by one of the fleet's operators")
	}
	_, err := e.conn.revocations.put(ctx, v)
	return err
}

// PutModule stores bytes under a key that is one subject token.
func (e Extensions) PutModule(ctx context.Context, tenant, key string, module []byte) error {
	for i, part := range slices.Collect(slices.Chunk(module, modulePartBytes)) {
		if err := e.conn.store.publish(ctx, join(prefixModule, tenant, key, strconv.Itoa(i)), nil, part); err != nil {
			return err
		}
	}
	return nil
}

// Module returns what is stored under a key, up to about limit bytes.
func (e Extensions) Module(ctx context.Context, tenant, key string, limit int64) (module []byte, err error) {
	for i := 0; int64(len(module)) < limit; i++ {
		m, err := e.conn.store.last(ctx, streamExtensions, join(prefixModule, tenant, key, strconv.Itoa(i)))
		if err != nil || len(m.Data) == 0 {
			return module, err
		}
		module = append(module, m.Data...)
	}
	return module, nil
}

// DropModule makes one try.
func (e Extensions) DropModule(ctx context.Context, tenant, key string) error {
	stream, err := e.conn.js.Stream(ctx, streamExtensions)
	if err != nil {
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSubject(join(prefixModule, tenant, key, "*")))
}
