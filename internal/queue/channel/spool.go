package channel

import (
	"context"
	"io"
	"sync"
)

const (
	// lead is how far a Spool's writer may run ahead of its slowest Hold.
	lead = 2 << 20
	// keep is how much a Spool retains. The excess over lead lets a reader
	// resume from a little before what it had acknowledged.
	keep = 2 * lead
)

// A Spool is the recent part of one lane's bytes, between their one writer and
// any number of links. With no Hold on it, it never blocks the writer.
type Spool struct {
	mu       sync.Mutex
	changed  signal
	ring     []byte // grows to keep; offset o is at (o-base) % keep
	base     int64
	end      int64
	closed   bool
	unbraked bool
	holds    map[*Hold]struct{}
}

// A Hold is a reader's place in a Spool, which slows the writer down.
type Hold struct {
	spool  *Spool
	offset int64
}

func (s *Spool) start() int64 { return max(s.base, s.end-keep) }

// WriteAt appends, once the holds leave room. It ignores bytes that it has had
// before, and takes a jump as bytes lost. It never fails.
func (s *Spool) WriteAt(p []byte, offset int64) (int, error) {
	n := len(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset > s.end {
		s.ring, s.base, s.end = s.ring[:0], offset, offset
	}
	p = p[min(int64(n), s.end-max(offset, 0)):]
	for len(p) > 0 && !s.closed {
		room := s.room()
		if room <= 0 {
			_ = s.changed.wait(context.Background(), &s.mu) // Unbrake and Close end this wait
			continue
		}
		at := int((s.end - s.base) % keep)
		part := p[:min(len(p), int(room), keep-at)]
		if at == len(s.ring) {
			s.ring = append(s.ring, part...)
		} else {
			copy(s.ring[at:], part)
		}
		p, s.end = p[len(part):], s.end+int64(len(part))
		s.changed.notify()
	}
	return n, nil
}

func (s *Spool) room() int64 {
	room := int64(lead)
	if !s.unbraked {
		for h := range s.holds {
			room = min(room, lead-(s.end-max(h.offset, s.base)))
		}
	}
	return room
}

// Unbrake stops holds from slowing the writer, for good.
func (s *Spool) Unbrake() { s.update(func() { s.unbraked = true }) }

// Close marks the end of the bytes. Readers can still have those that are kept.
func (s *Spool) Close() { s.update(func() { s.closed = true }) }

// Hold places a hold at the oldest byte that is kept.
func (s *Spool) Hold() *Hold {
	h := &Hold{spool: s}
	s.update(func() {
		if s.holds == nil {
			s.holds = map[*Hold]struct{}{}
		}
		h.offset, s.holds[h] = s.start(), struct{}{}
	})
	return h
}

// Release removes the hold. It may be called more than once.
func (h *Hold) Release() { h.spool.update(func() { delete(h.spool.holds, h) }) }

func (h *Hold) move(offset int64) { h.spool.update(func() { h.offset = offset }) }

func (s *Spool) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.notify()
}

// read waits for bytes at offset, or the oldest kept if those are gone, and
// returns where they start. At the end it returns io.EOF and the total size.
func (s *Spool) read(ctx context.Context, p []byte, offset int64) (n int, at int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for max(offset, s.start()) >= s.end {
		if s.closed {
			return 0, s.end, io.EOF
		}
		if err := s.changed.wait(ctx, &s.mu); err != nil {
			return 0, 0, err
		}
	}
	at = max(offset, s.start())
	return copy(p[:min(int64(len(p)), s.end-at)], s.ring[(at-s.base)%keep:]), at, nil
}

// A signal is a condition variable whose wait can be cancelled.
type signal struct{ ch chan struct{} }

func (s *signal) notify() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// wait releases mu until the next notify.
func (s *signal) wait(ctx context.Context, mu *sync.Mutex) error {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	ch := s.ch
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-ch:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
