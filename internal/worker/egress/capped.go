package egress

import "io"

// A cappedBody fails once it would pass its limit. Its errors are sanitized.
type cappedBody struct {
	io.ReadCloser
	left     int64
	exceeded func() error
	err      error
}

func (b *cappedBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.ReadCloser.Read(p)
	switch {
	case int64(n) > b.left:
		n, err = int(b.left), b.exceeded()
	case err != nil && err != io.EOF: //nolint:errorlint // a wrapped one is a broken connection, and may quote a secret
		err = sanitize(err)
	}
	b.left, b.err = b.left-int64(n), err
	return n, err
}

// A cappedWriter fails at the write that would pass its limit.
type cappedWriter struct {
	io.Writer
	left     int64
	exceeded func() error
}

func (w *cappedWriter) Write(p []byte) (int, error) {
	if w.left -= int64(len(p)); w.left < 0 {
		return 0, w.exceeded()
	}
	return w.Writer.Write(p)
}
