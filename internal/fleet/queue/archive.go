package queue

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server/archive"
	"github.com/nats-io/nats.go/jetstream"
)

// A snapshot of JetStream's is a compressed archive: the stream's state, its messages, and an empty entry.

const (
	archiveState = "state.json"
	// maxArchivedBytes is the largest message that a server can be set to take.
	maxArchivedBytes = 64 << 20
)

// readArchive visits the messages of a snapshot. It fails for one that is cut short.
func readArchive(r io.Reader, visit func(stored) error) error {
	entries := archive.NewReader(s2.NewReader(r))
	for {
		h, err := entries.Next()
		switch {
		case err != nil:
			return fmt.Errorf("read a snapshot: %w", err)
		case h.Name == "":
			return nil
		case h.HeaderSize < 0, h.PayloadSize < 0, max(h.HeaderSize, h.PayloadSize) > maxArchivedBytes:
			return errors.New("read a snapshot: a message has an impossible size")
		}
		body := make([]byte, h.HeaderSize+h.PayloadSize)
		if _, err := io.ReadFull(entries, body); err != nil {
			return fmt.Errorf("read a snapshot: %w", err)
		}
		if h.Sequence == 0 { // the state
			continue
		}
		m := stored{Subject: h.Name, Seq: h.Sequence, Header: body[:h.HeaderSize], Data: body[h.HeaderSize:], Time: time.Unix(0, h.Timestamp)}
		if err := visit(m); err != nil {
			return err
		}
	}
}

// writeArchive writes the snapshot of a stream that has these messages, in order, and has reached a sequence.
func writeArchive(w io.Writer, messages []stored, last uint64) error {
	state := jetstream.StreamState{Msgs: uint64(len(messages)), FirstSeq: last + 1, LastSeq: last}
	if len(messages) > 0 {
		state.FirstSeq = messages[0].Seq
	}
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	compressed := s2.NewWriter(w)
	entries := archive.NewWriter(compressed)
	for _, m := range slices.Concat([]stored{{Subject: archiveState, Data: text}}, messages, []stored{{}}) {
		h := &archive.Header{Name: m.Subject, Sequence: m.Seq, HeaderSize: int64(len(m.Header)), PayloadSize: int64(len(m.Data))}
		if m.Seq != 0 {
			h.Timestamp = m.Time.UnixNano()
		}
		if err := entries.WriteHeader(h); err != nil {
			return err
		}
		if _, err := entries.Write(slices.Concat(m.Header, m.Data)); err != nil {
			return err
		}
	}
	return errors.Join(entries.Close(), compressed.Close())
}

// archivedHeader returns headers, given as name and value in turn, as a stream stores them.
func archivedHeader(pairs ...string) []byte {
	header := []byte("NATS/1.0\r\n")
	for pair := range slices.Chunk(pairs, 2) {
		header = fmt.Appendf(header, "%s: %s\r\n", pair[0], pair[1])
	}
	return append(header, "\r\n"...)
}
