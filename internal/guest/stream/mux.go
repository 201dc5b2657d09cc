package stream

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// WorkerSession multiplexes the worker's end of a connection, after the
// handshake. The guest may open streams once invited is true.
func WorkerSession(conn io.ReadWriteCloser, invited *atomic.Bool) (*yamux.Session, error) {
	return yamux.Client(&screen{WriteCloser: conn, in: bufio.NewReader(conn), invited: invited}, muxConfig())
}

// GuestSession multiplexes the guest's end of a connection, after the handshake.
func GuestSession(conn io.ReadWriteCloser) (*yamux.Session, error) {
	config := muxConfig()
	config.MaxStreamWindowSize = 1 << 20 // only here: what a guest can make a worker hold stays small
	config.StreamCloseTimeout = 0        // a job that has finished sending may go on reading for any time
	return yamux.Server(conn, config)
}

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.AcceptBacklog = 16
	config.EnableKeepAlive = false // an idle sandbox uses no CPU
	config.StreamOpenTimeout = 0   // the worker's backstop deals with a silent guest
	config.ConnectionWriteTimeout = time.Minute
	config.LogOutput = io.Discard
	return config
}

var errUninvited = errors.New("the guest sent a ping or opened a stream")

// A screen checks yamux's frames on their way to the worker. It refuses those
// that carry SYN, since yamux spends a goroutine on each ping and a buffer on
// each new stream, and an honest guest sends no ping and no stream unasked.
type screen struct {
	io.WriteCloser
	in      *bufio.Reader
	invited *atomic.Bool
	left    int64 // of the frame that was checked last
}

func (s *screen) Read(p []byte) (int, error) {
	const headerBytes, typeData, typePing, flagSYN = 12, 0, 2, 1
	if s.left == 0 {
		header, err := s.in.Peek(headerBytes)
		if err != nil {
			return 0, err
		}
		if binary.BigEndian.Uint16(header[2:])&flagSYN != 0 && (header[1] == typePing || !s.invited.Load()) {
			return 0, errUninvited
		}
		s.left = headerBytes
		if header[1] == typeData {
			s.left += int64(binary.BigEndian.Uint32(header[8:]))
		}
	}
	n, err := s.in.Read(p[:min(int64(len(p)), s.left)])
	s.left -= int64(n)
	return n, err
}
