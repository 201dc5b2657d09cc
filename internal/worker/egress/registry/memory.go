package registry

import (
	"errors"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	indexesPerWorker = 8
	keptPerWorker    = 512 << 20
)

// workerMemory is shared by every filter, as the process's memory is.
var workerMemory = &memory{parsing: semaphore.NewWeighted(indexesPerWorker), limit: keptPerWorker}

var errDropped = errors.New("the index was not read in time, and its room was needed")

// A memory bounds the indexes of all scopes: those being read and rewritten, by
// number, and those that wait for a client, by size.
type memory struct {
	parsing *semaphore.Weighted
	limit   int64

	mu   sync.Mutex
	kept []*keptBody // oldest first
	used int64
}

// keep accounts for a body until it is closed, and then closes its spool. It makes
// room by dropping the oldest: if it waited, clients that never read could stall every scope.
func (m *memory) keep(s *spool) io.ReadCloser {
	b := &keptBody{memory: m, spool: s, body: s.reader()}
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.kept) > 0 && m.used+s.size > m.limit {
		m.drop(m.kept[0])
	}
	m.kept, m.used = append(m.kept, b), m.used+s.size
	return b
}

// drop needs m.mu.
func (m *memory) drop(b *keptBody) {
	if i := slices.Index(m.kept, b); i >= 0 {
		b.spool.close()
		m.kept, m.used = slices.Delete(m.kept, i, i+1), m.used-b.spool.size
		b.spool, b.body = nil, nil
	}
}

type keptBody struct {
	memory *memory
	// These are nil once it is dropped.
	spool *spool
	body  io.Reader
}

func (b *keptBody) Read(p []byte) (int, error) {
	b.memory.mu.Lock()
	body := b.body
	b.memory.mu.Unlock()
	if body == nil {
		return 0, errDropped
	}
	return body.Read(p)
}

func (b *keptBody) Close() error {
	b.memory.mu.Lock()
	defer b.memory.mu.Unlock()
	b.memory.drop(b)
	return nil
}
