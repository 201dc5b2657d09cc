package server

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
)

// An input is a job's stdin, which one worker after another may feed.
type input struct {
	mu     sync.Mutex
	pipe   *os.File // nil unless stdin is open
	feeder *yamux.Stream
	// eof, for a terminal, is typed in place of closing it.
	eof []byte

	turn   sync.Mutex // held while feeding, and guards offset
	offset int64
}

// open returns the end that the job reads.
func (in *input) open(pipes *pipes) (*os.File, error) {
	r, w, err := pipes.open()
	if err == nil {
		widen(w)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pipe = w
	return r, err
}

func (in *input) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.replaceFeeder(nil)
	if in.pipe != nil {
		in.pipe.Close()
		in.pipe = nil
	}
}

// replaceFeeder interrupts the present feeder, wherever it waits. It needs in.mu.
func (in *input) replaceFeeder(next *yamux.Stream) {
	if in.feeder != nil {
		_ = in.feeder.SetDeadline(time.Now())
		_ = in.pipe.SetDeadline(time.Now())
	}
	in.feeder = next
}

// takeOver waits for the previous feeder to stop, and returns with in.turn held.
// The pipe is nil if stdin is closed, or a still newer feeder has come.
func (in *input) takeOver(st *yamux.Stream) *os.File {
	in.mu.Lock()
	in.replaceFeeder(st)
	in.mu.Unlock()

	in.turn.Lock()
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.feeder != st || in.pipe == nil {
		return nil
	}
	_ = in.pipe.SetDeadline(time.Time{})
	return in.pipe
}

// feed tells a worker where to resume, and passes on what it sends.
func (in *input) feed(st *yamux.Stream, frames *stream.Framer) {
	pipe := in.takeOver(st)
	defer in.turn.Unlock()
	if pipe == nil || frames.Send(stream.Resume{Offset: in.offset}, nil) != nil {
		return
	}
	for {
		var chunk stream.Chunk
		payload, err := frames.Receive(&chunk)
		if err != nil {
			return
		}
		if len(payload) > 0 { // gVisor fails even an empty write to a full pipe
			n, err := pipe.Write(payload)
			if in.offset += int64(n); err != nil {
				return
			}
		}
		if chunk.End {
			// A terminal forgets an end of file when its program changes its mode.
			for in.end(pipe) {
				time.Sleep(100 * time.Millisecond)
			}
			return
		}
	}
}

// end reports whether the pipe is a terminal that is still open.
func (in *input) end(pipe *os.File) bool {
	if in.eof == nil {
		in.close()
		return false
	}
	_, err := pipe.Write(in.eof)
	return err == nil
}

// write adds to a stdin that no worker feeds. It gives up when stop is closed.
func (in *input) write(p []byte, end bool, stop <-chan struct{}) (n int, err error) {
	const slice = 50 * time.Millisecond
	in.turn.Lock()
	defer in.turn.Unlock()
	in.mu.Lock()
	pipe := in.pipe
	in.mu.Unlock()
	if pipe == nil {
		return 0, os.ErrClosed
	}
	for n < len(p) {
		if closed(stop) {
			return n, os.ErrDeadlineExceeded
		}
		_ = pipe.SetWriteDeadline(time.Now().Add(slice))
		more, err := pipe.Write(p[n:])
		if n += more; err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
	}
	if end {
		_ = pipe.SetWriteDeadline(time.Now().Add(slice))
		in.end(pipe)
	}
	return n, nil
}
