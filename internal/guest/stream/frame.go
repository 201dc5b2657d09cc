package stream

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// Bounds on a frame.
const (
	MaxPayloadBytes = 64 << 10
	// MaxRequestBytes bounds a message from a worker, and MaxReplyBytes one from a guest.
	MaxRequestBytes = 4 << 20
	MaxReplyBytes   = 32 << 10
)

const headerBytes = 8

// A Framer sends and receives frames: two big-endian 32-bit lengths, a msgpack
// message, and a raw payload. One goroutine may send while another receives.
type Framer struct {
	rw                io.ReadWriter
	limit             int64
	sending, received []byte
}

// NewFramer returns a Framer that takes messages of up to limit bytes. It never
// reads past the frame that it is asked for.
func NewFramer(rw io.ReadWriter, limit int64) *Framer { return &Framer{rw: rw, limit: limit} }

// Send writes one frame, in one Write.
func (f *Framer) Send(message any, payload []byte) error {
	encoded := wire.Marshal(message)
	frame := slices.Grow(f.sending[:0], headerBytes+len(encoded)+len(payload))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(encoded)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(payload)))
	f.sending = append(append(frame, encoded...), payload...)
	_, err := f.rw.Write(f.sending)
	return err
}

// Receive reads one frame into message. The payload is valid until the next call.
func (f *Framer) Receive(message any) (payload []byte, err error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(f.rw, header[:]); err != nil {
		return nil, err
	}
	size, payloadSize := int64(binary.BigEndian.Uint32(header[:])), int64(binary.BigEndian.Uint32(header[4:]))
	if size > f.limit || payloadSize > MaxPayloadBytes {
		return nil, fmt.Errorf("a frame of %d+%d bytes is over the limit of %d+%d", size, payloadSize, f.limit, MaxPayloadBytes)
	}
	f.received = slices.Grow(f.received[:0], int(size+payloadSize))[:size+payloadSize]
	if _, err := io.ReadFull(f.rw, f.received); err != nil {
		return nil, err
	}
	if err := wire.Unmarshal(f.received[:size], message); err != nil {
		return nil, fmt.Errorf("decode a frame: %w", err)
	}
	return f.received[size:], nil
}
