package server

import (
	"net"
	"sync"
	"time"

	"github.com/sandyard-project/sandyard/internal/guest/stream"
	"github.com/sandyard-project/sandyard/pkg/process"
)

// A pauser stops a sandbox's processes, and lets no new one start meanwhile.
type pauser struct {
	pause func() (resume func(), err error)
	mu    sync.RWMutex
}

// guard makes start wait for the end of a pause.
func (p *pauser) guard(start func(process.Spec) (*process.Process, error)) func(process.Spec) (*process.Process, error) {
	return func(spec process.Spec) (*process.Process, error) {
		p.mu.RLock()
		defer p.mu.RUnlock()
		return start(spec)
	}
}

// serve holds a pause until it is released, its stream breaks or its lease runs out. Only a release is answered.
func (p *pauser) serve(st net.Conn, frames *stream.Framer) {
	p.mu.Lock()
	resume, err := p.pause()
	if err != nil {
		p.mu.Unlock()
		_ = frames.Send(stream.EndOf(err), nil)
		return
	}
	// A timer, since a write to a worker that has died can block for longer than any deadline of the stream.
	end := func() {
		resume()
		p.mu.Unlock()
		_ = st.SetReadDeadline(time.Now())
	}
	lease := time.AfterFunc(stream.PauseLease, end)
	var hold stream.Hold
	err = frames.Send(stream.EndOf(nil), nil)
	for {
		if err == nil {
			_, err = frames.Receive(&hold)
		}
		if !lease.Stop() {
			return
		}
		if err != nil || hold.Release {
			break
		}
		lease.Reset(stream.PauseLease)
	}
	end()
	if err == nil {
		_ = frames.Send(stream.EndOf(nil), nil)
	}
}
