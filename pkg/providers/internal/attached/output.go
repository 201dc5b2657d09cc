package attached

import (
	"io"
	"sync"
	"time"
)

// drainRate is how many bytes a second are read of a stream that nobody waits
// for. Much less, and an engine's keep-alives would time out behind its buffers.
const drainRate = 1 << 20

// An output gives a stream its offsets. Once the job has been answered it
// discards the stream, slowly, so that an endless one costs the worker little.
type output struct {
	mu        sync.Mutex
	to        io.WriterAt
	offset    int64
	abandoned bool
}

func (o *output) Write(p []byte) (int, error) {
	if !o.deliver(p) {
		time.Sleep(time.Duration(len(p)) * time.Second / drainRate)
	}
	return len(p), nil
}

func (o *output) deliver(p []byte) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.abandoned {
		return false
	}
	if o.to != nil {
		_, _ = o.to.WriteAt(p, o.offset) // never fails
	}
	o.offset += int64(len(p))
	return true
}

func (o *output) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.to, o.abandoned = nil, true
}
