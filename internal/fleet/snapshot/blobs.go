package snapshot

import (
	"context"
	"io"
)

// Blobs keeps the bytes of layers, each tenant's apart. It need not be trusted, and is safe for concurrent use.
//
// A key has only letters, digits and hyphens. It is put once and never used again, so no two calls race to write one.
type Blobs interface {
	// Put stores size bytes. What a failed or killed Put leaves must be listed by List, or go away by itself.
	Put(ctx context.Context, tenant, key string, blob io.ReaderAt, size int64) error
	// Get fails with fs.ErrNotExist if there is no such blob. Reads end with ctx.
	Get(ctx context.Context, tenant, key string) (io.ReadCloser, error)
	// Has reports whether a blob is there and has this size, without reading it.
	Has(ctx context.Context, tenant, key string, size int64) (bool, error)
	// Delete succeeds if there is no such blob.
	Delete(ctx context.Context, tenant, key string) error
	// List returns all of a tenant's keys.
	List(ctx context.Context, tenant string) ([]string, error)
}
