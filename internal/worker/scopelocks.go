package worker

import (
	"context"
	"sync"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// scopeLocks keep a sweep and a session off the same sandbox.
type scopeLocks struct {
	mu   sync.Mutex
	held map[wire.Digest]struct{}
}

func (l *scopeLocks) tryEnter(scope wire.Digest) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, held := l.held[scope]; held {
		return false
	}
	if l.held == nil {
		l.held = map[wire.Digest]struct{}{}
	}
	l.held[scope] = struct{}{}
	return true
}

// enter reports false if ctx ends first.
func (l *scopeLocks) enter(ctx context.Context, scope wire.Digest) bool {
	for !l.tryEnter(scope) {
		if pause(ctx); ctx.Err() != nil {
			return false
		}
	}
	return true
}

func (l *scopeLocks) leave(scope wire.Digest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, scope)
}
