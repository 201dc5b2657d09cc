package server

import (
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

	turn   sync.Mutex // held while feeding, and guards offset
	offset int64
}

// open returns the end that the job reads.
func (in *input) open() (*os.File, error) {
	r, w, err := os.Pipe()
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
			in.close()
			return
		}
	}
}
