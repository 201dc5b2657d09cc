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

var errDropped = errors.New("the index was not read in time, and its memory was needed")

// A memory bounds the indexes of all scopes: those being read and rewritten, by
// number, and those that wait for a client, by size.
type memory struct {
	parsing *semaphore.Weighted
	limit   int

	mu   sync.Mutex
	kept []*keptBody // oldest first
	used int
}

// keep accounts for a body that pins size bytes, until it is closed. It makes
// room by dropping the oldest: if it waited, clients that never read could stall every scope.
func (m *memory) keep(body io.Reader, size int) io.ReadCloser {
	b := &keptBody{memory: m, size: size, body: body}
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.kept) > 0 && m.used+size > m.limit {
		m.drop(m.kept[0])
	}
	m.kept, m.used = append(m.kept, b), m.used+size
	return b
}

// drop needs m.mu.
func (m *memory) drop(b *keptBody) {
	if i := slices.Index(m.kept, b); i >= 0 {
		m.kept, m.used, b.body = slices.Delete(m.kept, i, i+1), m.used-b.size, nil
	}
}

type keptBody struct {
	memory *memory
	size   int
	body   io.Reader // in memory, so a read never blocks; nil once dropped
}

func (b *keptBody) Read(p []byte) (int, error) {
	b.memory.mu.Lock()
	defer b.memory.mu.Unlock()
	if b.body == nil {
		return 0, errDropped
	}
	return b.body.Read(p)
}

func (b *keptBody) Close() error {
	b.memory.mu.Lock()
	defer b.memory.mu.Unlock()
	b.memory.drop(b)
	return nil
}
