package server

import (
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

// serveVolume reads ahead of serve. yamux can only half-close a stream, so a write to a worker that has given up would wait for ever.
func serveVolume(st *yamux.Stream, serve func(io.ReadWriter) error) {
	in, received := io.Pipe()
	defer func() { _ = in.Close() }()
	go func() {
		_, err := io.Copy(received, st)
		received.CloseWithError(err)
		_ = st.SetWriteDeadline(time.Now())
	}()
	_ = serve(struct { // the worker has been told of any failure, or has gone
		io.Reader
		io.Writer
	}{in, st})
}
