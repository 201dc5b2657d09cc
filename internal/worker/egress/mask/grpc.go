package mask

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
)

// The bounds on a compressed gRPC message, as it comes and as it expands. Only the first is held in memory.
const (
	MaxCompressedBytes = 4 << 20
	MaxExpandedBytes   = 64 << 20
)

// The flags before a message. gRPC-Web and Connect frame theirs as gRPC does, and mark the one that stands for trailers.
const (
	flagCompressed  = 0x01
	flagConnectEnd  = 0x02
	flagWebTrailers = 0x80
)

// ErrMessageSize says that a compressed message is past MaxCompressedBytes or MaxExpandedBytes.
var ErrMessageSize = errors.New("a compressed message is too large to search for secrets")

// GRPC copies a gRPC body, and masks each message as a whole. No byte waits for a later message.
// A message that was compressed with gzip leaves expanded, and any other compression fails with ErrFraming.
func (m *Mask) GRPC(dst io.Writer, src io.Reader, limit int64) error {
	out, in := newMessages(m, dst, limit), bufio.NewReader(src)
	for prefix := make([]byte, 5); ; {
		_, err := io.ReadFull(in, prefix)
		if err == io.EOF { //nolint:errorlint // a wrapped one is a broken connection
			return nil
		}
		if err != nil {
			return err
		}
		if prefix[0]&^(flagCompressed|flagConnectEnd|flagWebTrailers) != 0 {
			return ErrFraming
		}
		payload := &exactReader{in, int64(binary.BigEndian.Uint32(prefix[1:]))}
		if prefix[0]&flagCompressed != 0 {
			if payload, err = expandMessage(payload); err != nil {
				return err
			}
			prefix[0] &^= flagCompressed
			binary.BigEndian.PutUint32(prefix[1:], uint32(payload.left))
		}
		if err := out.copy(prefix, payload); err != nil {
			return err
		}
	}
}

// expandMessage expands twice, the first time only to learn the length that has to be sent ahead.
func expandMessage(payload *exactReader) (*exactReader, error) {
	if payload.left == 0 {
		return payload, nil
	}
	if payload.left > MaxCompressedBytes {
		return nil, ErrMessageSize
	}
	compressed, err := io.ReadAll(payload)
	if err != nil {
		return nil, err
	}
	plain, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, ErrFraming
	}
	length, err := io.Copy(io.Discard, io.LimitReader(plain, MaxExpandedBytes+1))
	if err != nil {
		return nil, ErrFraming
	}
	if length > MaxExpandedBytes {
		return nil, ErrMessageSize
	}
	return &exactReader{plain, length}, plain.Reset(bytes.NewReader(compressed))
}
