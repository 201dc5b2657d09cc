package mask

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
)

// The parts of a frame's first two bytes (RFC 6455, section 5.2).
const (
	finalBit       = 0x80
	opContinuation = 0x0
	opText         = 0x1
	opBinary       = 0x2
	opClose        = 0x8
	opPing         = 0x9
	opPong         = 0xa

	maxShortLength = 125
	length16       = 126
	length64       = 127
)

// WebSocket copies the frames that a server sends, and masks each message as a whole. No byte waits for
// a later message. A message that came in one frame leaves in one; others may be cut at new places.
// A frame that an extension has changed, as by compressing it, fails with ErrFraming.
func (m *Mask) WebSocket(dst io.Writer, src io.Reader, limit int64) error {
	ws := &webSocket{messages: newMessages(m, dst, limit), src: bufio.NewReader(src)}
	for {
		first, err := ws.nextDataFrame()
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped one is a broken connection
			return nil
		case err != nil:
			return err
		case first.opcode == opContinuation:
			return ErrFraming
		case first.final:
			err = ws.copy(first.header(), &exactReader{ws.src, first.length})
		default:
			err = ws.copyFragments(first)
		}
		if err != nil {
			return err
		}
	}
}

type webSocket struct {
	messages
	src *bufio.Reader
}

// nextDataFrame passes on the control frames that come before it.
func (ws *webSocket) nextDataFrame() (frame, error) {
	for {
		f, err := readFrame(ws.src)
		if err != nil || f.opcode < opClose {
			return f, err
		}
		payload := make([]byte, f.length)
		if _, err := io.ReadFull(ws.src, payload); err != nil {
			return f, unexpected(err)
		}
		if payload, err = ws.mask.bytes(payload); err != nil {
			return f, err
		}
		if _, err := ws.dst.Write(append(f.header(), payload...)); err != nil {
			return f, err
		}
	}
}

// copyFragments sends each piece that has been cleared as a frame of its own, so a control frame can always go between.
func (ws *webSocket) copyFragments(first frame) error {
	masked := ws.masked(&fragments{ws: ws, payload: exactReader{ws.src, first.length}})
	for out := (frame{opcode: first.opcode}); !out.final; out.opcode = opContinuation {
		n, err := masked.Read(ws.buf)
		if err != nil && err != io.EOF {
			return err
		}
		out.final, out.length = err != nil, int64(n)
		if _, err := ws.dst.Write(append(out.header(), ws.buf[:n]...)); err != nil {
			return err
		}
	}
	return nil
}

// fragments reads one message across its frames.
type fragments struct {
	ws      *webSocket
	payload exactReader
	final   bool
}

func (r *fragments) Read(p []byte) (int, error) {
	for r.payload.left == 0 && !r.final {
		f, err := r.ws.nextDataFrame()
		if err != nil {
			return 0, unexpected(err)
		}
		if f.opcode != opContinuation {
			return 0, ErrFraming
		}
		r.payload.left, r.final = f.length, f.final
	}
	return r.payload.Read(p)
}

// A frame is what stands before a payload.
type frame struct {
	final  bool
	opcode byte
	length int64
}

// readFrame returns io.EOF only between frames.
func readFrame(src io.Reader) (frame, error) {
	var head [2]byte
	if _, err := io.ReadFull(src, head[:]); err != nil {
		return frame{}, err
	}
	// The reserved bits stay in the opcode and the masking bit in the length, where they make it invalid.
	f := frame{final: head[0]&finalBit != 0, opcode: head[0] &^ finalBit, length: int64(head[1])}
	isData := f.opcode == opContinuation || f.opcode == opText || f.opcode == opBinary
	isControl := f.opcode == opClose || f.opcode == opPing || f.opcode == opPong
	var length [8]byte
	var err error
	switch {
	case f.length <= maxShortLength && (isData || isControl && f.final):
		return f, nil
	case f.length == length16 && isData:
		_, err = io.ReadFull(src, length[6:])
	case f.length == length64 && isData:
		_, err = io.ReadFull(src, length[:])
	default:
		return f, ErrFraming
	}
	if err != nil {
		return f, unexpected(err)
	}
	if f.length = int64(binary.BigEndian.Uint64(length[:])); f.length < 0 {
		return f, ErrFraming
	}
	return f, nil
}

func (f frame) header() []byte {
	first := f.opcode
	if f.final {
		first |= finalBit
	}
	switch {
	case f.length <= maxShortLength:
		return []byte{first, byte(f.length)}
	case f.length <= math.MaxUint16:
		return binary.BigEndian.AppendUint16([]byte{first, length16}, uint16(f.length))
	}
	return binary.BigEndian.AppendUint64([]byte{first, length64}, uint64(f.length))
}
