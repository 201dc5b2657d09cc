package remote

import (
	"bytes"
	"compress/zlib"
	"fmt"
	"io"
)

const (
	// maxPiece is the most of one stream that a reply holds, unpacked.
	maxPiece = 4 << 20
	// maxOffset is beyond any real stream, and far from an overflow.
	maxOffset = 1 << 50
)

// A piece is some of a stream.
type piece struct {
	Offset int64
	Packed []byte
}

// An output is one of a job's streams, and how far it has been passed on.
type output struct {
	to   io.WriterAt
	next int64
}

func (o *output) deliver(p piece) error {
	if p.Offset < o.next || p.Offset > maxOffset {
		return fmt.Errorf("the machine sent output for byte %d, where %d was next", p.Offset, o.next)
	}
	packed, err := zlib.NewReader(bytes.NewReader(p.Packed))
	if err != nil {
		return fmt.Errorf("unpack the job's output: %w", err)
	}
	o.next = p.Offset
	_, err = io.Copy(o, io.LimitReader(packed, maxPiece))
	return err
}

func (o *output) Write(p []byte) (int, error) {
	if o.to != nil {
		_, _ = o.to.WriteAt(p, o.next) // never fails
	}
	o.next += int64(len(p))
	return len(p), nil
}
