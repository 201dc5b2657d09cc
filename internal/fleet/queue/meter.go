package queue

import (
	"context"
	"sync"
	"time"
)

// measureEvery paces a meter that is in use. One that is over its limit is read again sooner.
const measureEvery, recheckEvery = 2 * time.Second, 250 * time.Millisecond

// A meter knows roughly how full something is. It measures only while bytes are being added.
type meter struct {
	measure func(context.Context) (used, limit int64, err error)

	mu          sync.Mutex
	began       time.Time // of the latest measurement
	used, limit int64     // no limit if zero
}

// due reports whether the caller is the one to measure.
func (m *meter) due(age time.Duration) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	due := time.Since(m.began) > age
	if due {
		m.began = time.Now()
	}
	return due
}

func (m *meter) read(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if used, limit, err := m.measure(ctx); err == nil { // otherwise the last figures stand
		m.set(used, limit)
	}
}

func (m *meter) set(used, limit int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used, m.limit = used, limit
}

func (m *meter) figures() (used, limit int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used, m.limit
}

// add counts bytes until the next measurement.
func (m *meter) add(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used += int64(bytes)
}

// full reports whether the limit had been passed, as of the last figures.
func (m *meter) full() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.limit > 0 && m.used >= m.limit
}

// over believes no old figure that would refuse a request.
func (m *meter) over(ctx context.Context) bool {
	if m.full() && m.due(recheckEvery) {
		m.read(ctx)
	}
	return m.full()
}
