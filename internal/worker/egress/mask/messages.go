package mask

import (
	"bytes"
	"errors"
	"io"
)

// ErrFraming says that a stream's messages cannot be told apart or read, and so cannot be searched.
var ErrFraming = errors.New("the stream's messages are malformed, or encoded in a way that cannot be searched for secrets")

// messages masks the messages of one stream, each as a body of its own, and holds none of them whole.
type messages struct {
	mask  *Mask
	dst   io.Writer
	limit int64 // on what a message that is a gzip file expands to
	buf   []byte
}

func newMessages(m *Mask, dst io.Writer, limit int64) messages {
	return messages{mask: m, dst: dst, limit: limit, buf: make([]byte, 32<<10)}
}

// masked waits for the payload's first byte, since setting up the search of a gzip file costs more than most messages do.
func (ms messages) masked(payload io.Reader) io.Reader {
	first := make([]byte, 1)
	if _, err := io.ReadFull(payload, first); err != nil {
		return failedReader{err}
	}
	payload = io.MultiReader(bytes.NewReader(first), payload)
	if first[0] == gzipFirstByte {
		payload = ms.mask.SearchGzip(payload, ms.limit)
	}
	return ms.mask.Reader(payload)
}

// copy sends header, and the masked payload, which is as long as it was.
func (ms messages) copy(header []byte, payload io.Reader) error {
	masked := ms.masked(payload)
	for filled := copy(ms.buf, header); ; {
		n, err := masked.Read(ms.buf[filled:])
		if err != nil && err != io.EOF {
			return err
		}
		if filled += n; filled > 0 && (err != nil || filled == len(ms.buf)) {
			if _, err := ms.dst.Write(ms.buf[:filled]); err != nil {
				return err
			}
			filled = 0
		}
		if err != nil {
			return nil
		}
	}
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// An exactReader yields so many bytes of src, and fails if there are fewer.
type exactReader struct {
	src  io.Reader
	left int64
}

func (r *exactReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := r.src.Read(p[:min(int64(len(p)), r.left)])
	if r.left -= int64(n); r.left == 0 {
		return n, nil // src repeats any error to its next reader
	}
	return n, unexpected(err)
}

func unexpected(err error) error {
	if err == io.EOF { //nolint:errorlint // a wrapped one is a broken connection
		return io.ErrUnexpectedEOF
	}
	return err
}
