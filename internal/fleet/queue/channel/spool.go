package channel

import (
	"context"
	"io"
	"sync"
)

const (
	// lead is how far a Spool's writer may run ahead of its slowest Hold.
	lead = 2 << 20
	// leastLead holds even when the Budget is spent. With less, a receiver would never give credit.
	leastLead = creditStep
	// keep is how much a Spool retains. The excess over lead lets a reader
	// resume from a little before what it had acknowledged.
	keep = 2 * lead
)

// Ends keeps the beginning and the end of a stream, as a process.Capture does.
type Ends interface {
	io.WriterAt
	// Next fills p with the first kept bytes at or after offset, and says where they start.
	Next(p []byte, offset int64) (n int, at int64)
}

// A Spool is the recent part of one lane's bytes, between their one writer and
// any number of links. With no Hold on it, it never blocks the writer.
// Its fields must be set before its first use.
type Spool struct {
	// Budget, if set, bounds its memory together with that of other Spools.
	Budget *Budget
	// Ends, if set, is given all bytes too, and serves readers those that the Spool lacks.
	Ends Ends
	// Lazy retains nothing until the first Hold.
	Lazy bool

	mu        sync.Mutex
	changed   signal
	blocks    [][]byte // the bytes from start to end; all but the last are full
	start     int64
	end       int64
	closed    bool
	unbraked  bool
	discarded bool
	holds     map[*Hold]struct{} // nil until the first
}

// A Hold is a reader's place in a Spool, which slows the writer down.
type Hold struct {
	spool  *Spool
	offset int64
}

// WriteAt appends, once the holds leave room. It ignores bytes that it has had
// before, and takes a jump as bytes lost. It never fails.
func (s *Spool) WriteAt(p []byte, offset int64) (int, error) {
	n := len(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset > s.end {
		s.skipTo(offset)
	}
	p = p[min(int64(n), s.end-max(offset, 0)):]
	for len(p) > 0 && !s.closed {
		room := s.room()
		if room <= 0 {
			_ = s.changed.wait(context.Background(), &s.mu) // Unbrake and Close end this wait
			continue
		}
		part := p[:min(int64(len(p)), room, blockBytes-(s.end-s.start)%blockBytes)]
		s.append(part)
		p = p[len(part):]
		s.trim()
		s.changed.notify()
	}
	return n, nil
}

// append takes no more than fits in one block.
func (s *Spool) append(p []byte) {
	if s.Ends != nil {
		_, _ = s.Ends.WriteAt(p, s.end) // the offset is in range
	}
	if s.discarded || s.Lazy && s.holds == nil {
		s.skipTo(s.end + int64(len(p)))
		return
	}
	if (s.end-s.start)%blockBytes == 0 {
		s.blocks = append(s.blocks, s.Budget.take())
	}
	last := &s.blocks[len(s.blocks)-1]
	*last = append(*last, p...)
	s.end += int64(len(p))
}

// skipTo drops all that is retained, and goes on at an offset.
func (s *Spool) skipTo(offset int64) {
	for len(s.blocks) > 0 {
		s.dropOldest()
	}
	s.start, s.end = offset, offset
}

func (s *Spool) dropOldest() {
	s.start += int64(len(s.blocks[0]))
	s.Budget.give(s.blocks[0])
	s.blocks[0], s.blocks = nil, s.blocks[1:]
}

// awaited counts the retained bytes that the slowest reader has yet to acknowledge.
func (s *Spool) awaited() (n int64) {
	for h := range s.holds {
		n = max(n, s.end-max(h.offset, s.start))
	}
	return n
}

func (s *Spool) lead() int64 {
	if s.Budget.spent() {
		return leastLead
	}
	return lead
}

func (s *Spool) room() int64 {
	if s.unbraked {
		return lead
	}
	return s.lead() - s.awaited()
}

// trim drops the oldest blocks that are beyond what is worth retaining.
func (s *Spool) trim() {
	retain := int64(keep)
	if s.Budget.tight() {
		retain = s.awaited()
	}
	if s.unbraked && s.Budget.spent() {
		retain = min(retain, lead)
	}
	for len(s.blocks) > 0 && s.end-s.start-int64(len(s.blocks[0])) >= min(retain, keep) {
		s.dropOldest()
	}
}

// Unbrake stops holds from slowing the writer, for good.
func (s *Spool) Unbrake() { s.update(func() { s.unbraked = true }) }

// Close marks the end of the bytes. Readers can still have those that are kept.
func (s *Spool) Close() { s.update(func() { s.closed = true }) }

// Discard gives the Spool's memory back to its Budget, for good. Ends still gets what is written.
func (s *Spool) Discard() {
	s.update(func() {
		s.discarded = true
		s.skipTo(s.end)
	})
}

// Hold places a hold at the oldest byte that is kept.
func (s *Spool) Hold() *Hold {
	h := &Hold{spool: s}
	s.update(func() {
		if s.holds == nil {
			s.holds = map[*Hold]struct{}{}
		}
		h.offset, s.holds[h] = s.start, struct{}{}
	})
	return h
}

// Release removes the hold. It may be called more than once.
func (h *Hold) Release() { h.spool.update(func() { delete(h.spool.holds, h) }) }

func (h *Hold) move(offset int64) {
	h.spool.update(func() {
		h.offset = offset
		h.spool.trim()
	})
}

func (s *Spool) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.notify()
}

// await returns once read has something to say about an offset.
func (s *Spool) await(ctx context.Context, offset int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed && (offset >= s.end || s.Ends == nil && s.start == s.end) {
		if err := s.changed.wait(ctx, &s.mu); err != nil {
			return err
		}
	}
	return nil
}

// read fills p with the bytes at offset, or the first after it that are kept, and returns
// where they start. There may be none yet. At the end it returns io.EOF and the total size.
func (s *Spool) read(p []byte, offset int64) (n int, at int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset < s.start && s.Ends != nil {
		if n, at = s.Ends.Next(p, offset); n > 0 && at < s.start {
			return n, at, nil
		}
	}
	at = max(offset, s.start)
	if at >= s.end && s.closed {
		return 0, s.end, io.EOF
	}
	for n = 0; n < len(p) && at+int64(n) < s.end; {
		index := at + int64(n) - s.start
		n += copy(p[n:], s.blocks[index/blockBytes][index%blockBytes:])
	}
	return n, at, nil
}
