package channel

import (
	"context"
	"sync"
)

// A signal is a condition variable whose wait can be cancelled.
type signal struct{ ch chan struct{} }

func (s *signal) notify() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// wait releases mu until the next notify.
func (s *signal) wait(ctx context.Context, mu *sync.Mutex) error {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	ch := s.ch
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-ch:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
