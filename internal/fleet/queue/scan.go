package queue

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// scanSingly is how many messages a scan reads one by one, before it asks for batches.
	scanSingly = 8
	batchSize  = 1000
	batchBytes = 4 << 20
)

// scan is each for a long walk of a stream that only the fleet writes. Batches
// come from any replica, which holds a prefix of the stream; the leader gives the end.
func (s store) scan(ctx context.Context, stream, filter string, after uint64, visit func(stored) bool) error {
	for read := 0; ; read++ {
		var batch []stored
		if read >= scanSingly {
			batch = s.batch(ctx, stream, filter, after)
		}
		if len(batch) == 0 {
			m, err := s.next(ctx, stream, filter, after)
			if err != nil || m.Seq == 0 {
				return err
			}
			batch = []stored{m}
		}
		for _, m := range batch {
			after = m.Seq
			if !visit(m) {
				return nil
			}
		}
	}
}

// scanFew is scan for a filter that matches few subjects. It asks where they end, which the server
// has in its index, so that no read goes through all the rest of the stream to find nothing.
func (s store) scanFew(ctx context.Context, stream, filter string, after uint64, visit func(stored) bool) error {
	for more := true; more; {
		end, err := s.last(ctx, stream, filter)
		if err != nil || end.Seq <= after {
			return err
		}
		more = false
		if err := s.scan(ctx, stream, filter, after, func(m stored) bool {
			after, more = m.Seq, visit(m)
			return more && after < end.Seq
		}); err != nil {
			return err
		}
	}
	return nil
}

// batch returns as many of the next messages as arrive with no gap, which may be none.
func (s store) batch(ctx context.Context, stream, filter string, after uint64) (batch []stored) {
	query := encodeQuery(map[string]any{"next_by_subj": filter, "seq": after + 1, "batch": batchSize, "max_bytes": batchBytes})
	var previous uint64
	s.conn.gather(ctx, s.conn.api("DIRECT.GET", stream), query, callTimeout, func(m *nats.Msg) bool {
		if m.Header.Get("Status") != "" || serverSequence(m, nats.JSLastSequence) != previous {
			return false
		}
		previous = serverSequence(m, nats.JSSequence)
		at, _ := time.Parse(time.RFC3339Nano, m.Header.Get(nats.JSTimeStamp))
		batch = append(batch, stored{Subject: m.Header.Get(nats.JSSubject), Seq: previous, Header: expectedHeader(m), Data: m.Data, Time: at})
		return true
	})
	return batch
}

// expectedHeader keeps, of the headers of a batch's message, the one that a record's signature covers.
func expectedHeader(m *nats.Msg) []byte {
	if replaces := m.Header.Get(nats.ExpectedLastSubjSeqHdr); replaces != "" {
		return archivedHeader(nats.ExpectedLastSubjSeqHdr, replaces)
	}
	return nil
}

// each visits the messages that match filter, oldest first, until visit returns false.
func (s store) each(ctx context.Context, stream, filter string, after uint64, visit func(stored) bool) error {
	for {
		m, err := s.next(ctx, stream, filter, after)
		if err != nil || m.Seq == 0 || !visit(m) {
			return err
		}
		after = m.Seq
	}
}

// lastBefore returns a sequence up to which all of a stream is older than a time.
func (s store) lastBefore(ctx context.Context, stream string, t time.Time) (uint64, error) {
	reply, err := s.conn.call(ctx, s.conn.api("DIRECT.GET", stream), encodeQuery(map[string]any{"start_time": t}))
	if err != nil {
		return 0, err
	}
	if seq := serverSequence(reply, nats.JSSequence); seq > 0 {
		return seq - 1, nil
	}
	return 0, nil // nothing is that new; the caller filters by time too
}
