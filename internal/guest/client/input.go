package client

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/wire"
)

// A feeder sends a job's input. It has a stream of its own, so that input which
// the job does not read never holds up a cancel.
type feeder struct {
	stream *yamux.Stream

	mu      sync.Mutex
	source  io.ReadCloser
	stopped bool
}

func (c *Client) feed(job Job) (*feeder, error) {
	s, err := c.session.OpenStream()
	if err != nil {
		return nil, err
	}
	f := &feeder{stream: s}
	go f.send(job)
	return f, nil
}

// send gives up silently: the job's stdin then stays open, and its stream tells how it ends.
func (f *feeder) send(job Job) {
	frames := stream.NewFramer(f.stream, stream.MaxReplyBytes)
	if frames.Send(stream.Request{Seq: job.Seq, Input: true}, nil) != nil {
		return
	}
	var resume stream.Resume
	if _, err := frames.Receive(&resume); err != nil || resume.Offset < 0 || resume.Offset > wire.MaxFileBytes {
		return
	}
	if job.Input == nil {
		_ = frames.Send(stream.Chunk{End: true}, nil)
		return
	}
	source := f.open(job, resume.Offset)
	if source == nil {
		return
	}
	buf := make([]byte, stream.MaxPayloadBytes)
	for {
		n, err := source.Read(buf)
		end := errors.Is(err, io.EOF)
		if (n > 0 || end) && frames.Send(stream.Chunk{End: end}, buf[:n]) != nil || err != nil {
			return
		}
	}
}

// open returns nil after stop.
func (f *feeder) open(job Job, offset int64) io.Reader {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped {
		return nil
	}
	f.source = job.Input(offset)
	return f.source
}

// stop closes the job's reader and the stream, which ends send.
func (f *feeder) stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = true
	if f.source != nil {
		f.source.Close()
	}
	_ = f.stream.SetReadDeadline(time.Now())
	release(f.stream)
}
