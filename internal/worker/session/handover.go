package session

import (
	"sync"

	"github.com/sandyard-project/sandyard/internal/fleet/queue"
)

// A handOver lets go of a session for a successor, as soon as nothing pins it.
type handOver struct {
	letGo func(cause error)

	mu     sync.Mutex
	wanted bool
	// protocol is the least that the successor must serve.
	protocol, pins int
}

func (h *handOver) change(apply func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	apply()
	if h.wanted && h.pins == 0 {
		h.letGo(&queue.HandOver{Protocol: h.protocol})
	}
}

func (h *handOver) request(protocol int) {
	h.change(func() { h.wanted, h.protocol = true, max(h.protocol, protocol) })
}

// pin holds the hand-over back until unpin is first called, and reports whether one is wanted already.
func (h *handOver) pin() (unpin func(), wanted bool) {
	h.change(func() { h.pins, wanted = h.pins+1, h.wanted })
	return sync.OnceFunc(func() { h.change(func() { h.pins-- }) }), wanted
}
