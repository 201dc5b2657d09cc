package server

import (
	"io"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// Forward joins each yamux stream that comes over in and out to a port of the
// loopback interface, until in ends. It closes a stream if nothing listens there.
func Forward(port string, in io.ReadCloser, out io.Writer) error {
	session, err := stream.GuestSession(struct {
		io.ReadCloser
		io.Writer
	}{in, out})
	for err == nil {
		st, ended := session.AcceptStream()
		if ended != nil {
			return nil
		}
		go func() {
			defer func() { _ = st.Close() }()
			if conn := dialFirst(loopbacks, port); conn != nil {
				defer conn.Close()
				sent := make(chan struct{})
				go func() {
					defer close(sent)
					_ = pass(conn, st) // the other direction tells
					closeWrite(conn)
				}()
				_ = pass(st, conn)
				closeWrite(st)
				<-sent
			}
		}()
	}
	return err
}
