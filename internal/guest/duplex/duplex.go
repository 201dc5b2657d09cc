// Package duplex carries one connection after another over a pair of pipes that
// outlasts them all, such as the stdio of a container's pid 1.
//
// Such pipes do not say when a worker has gone, and one that is killed may leave
// half a packet in them. So each connection has a random id, which starts and
// ends each of its packets, and the guest probes a worker that it has not heard from.
package duplex

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"sync"
)

// A packet is the magic, an id, a kind, a 16-bit length, the payload, and the id again.
const (
	magic       = "\xf5sy\x01"
	idBytes     = 12
	headerBytes = len(magic) + idBytes + 3
	maxPayload  = 1<<16 - 1
	maxPacket   = headerBytes + maxPayload + idBytes
)

type id [idBytes]byte

// The kinds of packet.
const (
	kindOpen byte = iota + 1
	kindData
	kindClose
	kindProbe
	kindAlive
)

type packet struct {
	id      id
	kind    byte
	payload []byte
}

// A writer sends whole packets.
type writer struct {
	mu  sync.Mutex
	w   io.Writer
	buf []byte
}

func (w *writer) send(p packet) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	b := append(append(append(w.buf[:0], magic...), p.id[:]...), p.kind)
	b = binary.BigEndian.AppendUint16(b, uint16(len(p.payload)))
	w.buf = append(append(b, p.payload...), p.id[:]...)
	_, err := w.w.Write(w.buf)
	return err
}

func (w *writer) sendData(to id, data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), maxPayload)
		if err := w.send(packet{to, kindData, rest[:n]}); err != nil {
			return len(data) - len(rest), err
		}
		rest = rest[n:]
	}
	return len(data), nil
}

// A reader finds packets, skipping whatever lies between them.
type reader struct {
	in *bufio.Reader
	// prefix is what a packet must start with.
	prefix []byte
	used   int // bytes of the last packet, still in the buffer
}

func newReader(r io.Reader, prefix []byte) *reader {
	return &reader{in: bufio.NewReaderSize(r, 2*maxPacket), prefix: prefix}
}

// next returns a packet whose payload is valid until the next call.
func (r *reader) next() (packet, error) {
	for skip := r.used; ; {
		if _, err := r.in.Discard(skip); err != nil {
			return packet{}, err
		}
		r.used = 0
		header, err := r.in.Peek(headerBytes)
		if err != nil {
			return packet{}, err
		}
		if skip = 1; !bytes.HasPrefix(header, r.prefix) {
			continue
		}
		size := headerBytes + int(binary.BigEndian.Uint16(header[headerBytes-2:])) + idBytes
		whole, err := r.in.Peek(size)
		if err != nil {
			return packet{}, err
		}
		p := packet{id: id(whole[len(magic):]), kind: whole[len(magic)+idBytes], payload: whole[headerBytes : size-idBytes]}
		// One that was cut short is skipped whole: a job may have chosen what it holds.
		if skip = size; p.id == id(whole[size-idBytes:]) {
			r.used = size
			return p, nil
		}
	}
}
