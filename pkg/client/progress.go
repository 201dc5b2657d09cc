package client

import "sync"

// A progress passes news of a job to its caller, one message at a time. A nil one discards it.
type progress struct {
	show func(message string)

	mu   sync.Mutex
	last string
}

// tell leaves out a message that is the same as the last, since workers repeat theirs.
func (p *progress) tell(message string) {
	if p == nil || p.show == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if message != p.last {
		p.last = message
		p.show(message)
	}
}
